//! Resource names, labels and annotations that more than one controller reads.

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const HUGE_PAGES: &str = "hugepages-";
/// A plain count of millicores, like [`MID_CPU`].
pub const BATCH_CPU: &str = "kubernetes.io/batch-cpu";
pub const BATCH_MEMORY: &str = "kubernetes.io/batch-memory";
pub const MID_CPU: &str = "kubernetes.io/mid-cpu";
pub const MID_MEMORY: &str = "kubernetes.io/mid-memory";

pub const GPU: &str = "koordinator.sh/gpu";
pub const GPU_CORE: &str = "koordinator.sh/gpu-core";
pub const GPU_MEMORY: &str = "koordinator.sh/gpu-memory";
pub const GPU_MEMORY_RATIO: &str = "koordinator.sh/gpu-memory-ratio";
pub const GPU_SHARED: &str = "koordinator.sh/gpu.shared";
pub const NPU_CORE: &str = "huawei.com/npu-core";

pub const QOS_LABEL: &str = "koordinator.sh/qosClass";
pub const CLASS_LABEL: &str = "koordinator.sh/priority-class";
pub const PRIORITY_LABEL: &str = "koordinator.sh/priority";
pub const RESOURCE_STATUS_ANNOTATION: &str = "scheduling.koordinator.sh/resource-status";
pub const REPLACE_RESOURCES_ANNOTATION: &str = "pod.koordinator.sh/replace-resources";

pub const QUOTA_NAME_LABEL: &str = "quota.scheduling.koordinator.sh/name";
pub const PREEMPTIBLE_LABEL: &str = "quota.scheduling.koordinator.sh/preemptible";

/// Every node annotation that Headroom reads starts with this.
pub const NODE_PREFIX: &str = "node.koordinator.sh/";
pub const RESERVATION_ANNOTATION: &str = "node.koordinator.sh/reservation";
pub const AMPLIFICATION_ANNOTATION: &str = "node.koordinator.sh/resource-amplification-ratio";

pub fn is_in_bytes(resource: &str) -> bool {
    resource.ends_with("memory") || resource.ends_with("storage") || resource.starts_with(HUGE_PAGES)
}
