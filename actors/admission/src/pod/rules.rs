//! What a pod may not be, and what an update may not change.

use headroom_model::{
    QuantityError, Resources,
    class::{Class, Qos},
    names::{
        BATCH_CPU, BATCH_MEMORY, CLASS_LABEL, CPU, GPU, GPU_CORE, GPU_MEMORY, GPU_MEMORY_RATIO, GPU_SHARED, NPU_CORE,
        PRIORITY_LABEL, QOS_LABEL,
    },
    views::pod::Wire as Pod,
    wire,
};

use super::resources::WHOLE_GPU;
use crate::Refusal;

const RESERVE_POD_ANNOTATION: &str = "scheduling.koordinator.sh/reserve-pod";

fn qos(pod: &Pod) -> Option<Qos> {
    pod.metadata.label(QOS_LABEL).and_then(Qos::from_name)
}

fn class(pod: &Pod) -> Option<Class> {
    Class::declared(pod.metadata.label(CLASS_LABEL), pod.spec.priority)
}

fn class_name(pod: &Pod) -> &'static str {
    class(pod).map_or("none", Class::name)
}

/// Names the field that the pod's class comes from.
fn refuse_class(pod: &Pod, rule: &str) -> Refusal {
    let rule = format_args!("that makes the priority class {}, and {rule}", class_name(pod));
    match pod.metadata.label(CLASS_LABEL) {
        Some(label) => Refusal::label(CLASS_LABEL, Some(label), rule),
        None => Refusal::optional("spec.priority", pod.spec.priority, rule),
    }
}

fn unreadable(error: QuantityError) -> Refusal {
    Refusal::unreadable("spec", error)
}

pub fn reservation_faults(pod: &Pod) -> Vec<Refusal> {
    let rule = "only the scheduler's stand-in for a Reservation may carry this annotation";
    let value = pod.metadata.annotation(RESERVE_POD_ANNOTATION);
    value.map(|_| Refusal::annotation(RESERVE_POD_ANNOTATION, value, rule)).into_iter().collect()
}

pub fn forbidden_changes(old: &Pod, pod: &Pod, priority_label_may_change: bool) -> Vec<Refusal> {
    let changed_label = |key| {
        let was = old.metadata.label(key).unwrap_or_default();
        Refusal::label(key, pod.metadata.label(key), format_args!("it cannot change, and was {was:?}"))
    };
    let [was, is] = [old, pod].map(|pod| pod.metadata.label(PRIORITY_LABEL).unwrap_or_default());
    let faults = [
        (qos(old) != qos(pod)).then(|| changed_label(QOS_LABEL)),
        (class(old) != class(pod)).then(|| refuse_class(pod, &format!("it cannot change from {}", class_name(old)))),
        (was != is && !priority_label_may_change).then(|| changed_label(PRIORITY_LABEL)),
    ];
    faults.into_iter().flatten().collect()
}

pub fn class_faults(pod: &Pod) -> Vec<Refusal> {
    let requests = match pod.spec.requests() {
        Ok(requests) => requests,
        Err(error) => return vec![unreadable(error)],
    };
    let (qos, mut faults) = (qos(pod), Vec::new());
    if let Some(batch) = [BATCH_CPU, BATCH_MEMORY].into_iter().find(|name| requests.amount(name) != 0)
        && qos != Some(Qos::Be)
    {
        let rule = format_args!("a pod that requests {batch} must have the QoS BE");
        faults.push(Refusal::label(QOS_LABEL, pod.metadata.label(QOS_LABEL), rule));
    }
    match (qos, class(pod)) {
        (Some(Qos::Be), None | Some(Class::Prod)) => {
            faults.push(refuse_class(pod, "the QoS BE needs koord-mid, koord-batch or koord-free"));
        }
        (Some(Qos::Lsr), class) if class != Some(Class::Prod) => {
            faults.push(refuse_class(pod, "the QoS LSR needs koord-prod"));
        }
        _ => {}
    }
    let millis = requests.amount(CPU);
    if let Some(pinned @ (Qos::Lsr | Qos::Lse)) = qos
        && (millis == 0 || millis % 1000 != 0)
    {
        let rule =
            format_args!("the QoS {} pins cores, so it needs a whole number of them, at least one", pinned.name());
        faults.push(Refusal::field("the sum of resources.requests[cpu]", Resources::quantity_of(CPU, millis), rule));
    }
    faults
}

pub fn gpu_faults(pod: &Pod) -> Vec<Refusal> {
    let containers = pod.spec.containers.iter().enumerate();
    let faults = containers.flat_map(|(index, container)| match wire::resources(&container.resources.requests) {
        Ok(requests) => Vec::from_iter(gpu_request_faults(&requests).into_iter().map(|(name, rule)| {
            let field = format_args!("spec.containers[{index}].resources.requests[{name}]");
            Refusal::optional(field, requests.get(name).map(|amount| Resources::quantity_of(name, amount)), rule)
        })),
        Err(error) => vec![unreadable(error)],
    });
    faults.collect()
}

/// Each resource at fault, with the rule that it breaks.
fn gpu_request_faults(requests: &Resources) -> Vec<(&'static str, String)> {
    match (requests.get(GPU), requests.get(GPU_SHARED)) {
        (Some(_), Some(_)) => vec![(GPU, format!("it cannot be requested together with {GPU_SHARED}"))],
        (Some(0), None) => vec![(GPU, "it must be above zero".into())],
        (Some(gpu), None) if gpu > WHOLE_GPU && gpu % WHOLE_GPU != 0 => {
            vec![(GPU, "above 100 it counts whole GPUs, and must be a multiple of 100".into())]
        }
        (None, Some(0)) => vec![(GPU_SHARED, "it must be above zero".into())],
        (None, Some(gpus)) if requests.amount(NPU_CORE) == 0 => {
            let one_memory = (requests.amount(GPU_MEMORY) == 0) != (requests.amount(GPU_MEMORY_RATIO) == 0);
            let memory = (!one_memory)
                .then(|| (GPU_SHARED, format!("it needs exactly one of {GPU_MEMORY} and {GPU_MEMORY_RATIO}")));
            let uneven =
                [GPU_CORE, GPU_MEMORY_RATIO].into_iter().filter(|name| requests.amount(name).wrapping_rem(gpus) != 0);
            let uneven = uneven.map(|name| (name, format!("it must divide evenly among the {gpus} of {GPU_SHARED}")));
            memory.into_iter().chain(uneven).collect()
        }
        _ => Vec::new(),
    }
}
