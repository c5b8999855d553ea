//! Every field of every key: its type, default and limits. Nothing else in the crate knows a field's rules.

use super::field::{
    Field, Range,
    Shape::{self, *},
    field,
};

const PERCENT: Range = Range(0.0, 100.0);
const FROM_ZERO: Range = Range::from(0.0);
const FROM_ONE: Range = Range::from(1.0);
const SWITCH: Range = Range(0.0, 1.0);

const fn int(name: &'static str) -> Field {
    field(name, Int)
}

const ENABLE: Field = field("enable", Bool);
const OFF_BY_DEFAULT: Field = ENABLE.default("false");

const SELECTOR_TERM: Shape = Object(&[field("key", Text), field("operator", Text), field("values", List(&Text))]);

/// What a node rule has besides its strategy.
pub const RULE: &[Field] = &[
    field("name", Text),
    field("nodeSelector", Object(&[field("matchLabels", Map(&Text)), field("matchExpressions", List(&SELECTOR_TERM))])),
];

pub const COLOCATION: &[Field] = &[
    OFF_BY_DEFAULT,
    int("metricAggregateDurationSeconds").default("300").controller_range(FROM_ONE),
    int("metricReportIntervalSeconds").default("60").controller_range(FROM_ONE),
    field("metricAggregatePolicy", Object(AGGREGATE_POLICY)).default(r#"{"durations":["5m0s","10m0s","30m0s"]}"#),
    field("metricMemoryCollectPolicy", MEMORY_COLLECT_POLICY).default(r#""usageWithoutPageCache""#),
    int("cpuReclaimThresholdPercent").default("60").controller_range(FROM_ZERO),
    field("cpuCalculatePolicy", Choice(&["usage", "maxUsageRequest"])).default(r#""usage""#),
    int("memoryReclaimThresholdPercent").default("65").controller_range(FROM_ZERO),
    field("memoryCalculatePolicy", Choice(&["usage", "request", "maxUsageRequest"])).default(r#""usage""#),
    int("batchCPUThresholdPercent").controller_range(FROM_ZERO),
    int("batchMemoryThresholdPercent").controller_range(FROM_ZERO),
    field("overrunRiskPercent", Float).controller_range(Range(Range::ABOVE_ZERO, 100.0)),
    int("degradeTimeMinutes").default("15").controller_range(FROM_ONE),
    int("updateTimeThresholdSeconds").default("300").controller_range(FROM_ONE),
    field("resourceDiffThreshold", Float)
        .default("0.1")
        .range(Range(Range::ABOVE_ZERO, 1.0))
        .usable(Range::from(Range::ABOVE_ZERO)),
    field("midReclaimMode", Choice(&["static"])),
    int("midCPUThresholdPercent").default("100").controller_range(PERCENT),
    int("midMemoryThresholdPercent").default("100").controller_range(PERCENT),
    int("midUnallocatedPercent").default("0").controller_range(PERCENT),
    int("midStaticCPUReservedPercent").default("0").range(PERCENT).usable(FROM_ZERO),
    int("midStaticMemoryReservedPercent").default("0").range(PERCENT).usable(FROM_ZERO),
    field("extensions", Foreign),
];

const AGGREGATE_POLICY: &[Field] = &[field("durations", List(&Duration))];
const MEMORY_COLLECT_POLICY: Shape = Enum(&["usageWithoutPageCache", "usageWithHotPageCache", "usageWithPageCache"]);

/// A NodeMetric's `metricCollectPolicy`.
pub const COLLECT_POLICY: &[Field] = &[
    int("aggregateDurationSeconds"),
    int("reportIntervalSeconds"),
    field("nodeAggregatePolicy", Object(AGGREGATE_POLICY)),
    field("nodeMemoryCollectPolicy", MEMORY_COLLECT_POLICY),
];

pub const THRESHOLD: &[Field] = &[
    OFF_BY_DEFAULT,
    int("cpuSuppressThresholdPercent").default("65").crd_range(PERCENT),
    int("cpuSuppressMinPercent").crd_range(PERCENT),
    field("cpuSuppressPolicy", Word(&["cpuset", "cfsQuota"])).default(r#""cpuset""#),
    int("memoryEvictThresholdPercent").default("70").crd_range(PERCENT),
    int("memoryEvictLowerPercent").crd_range(PERCENT).below("memoryEvictThresholdPercent").derived(),
    int("memoryAllocatableEvictThresholdPercent").crd_range(FROM_ZERO),
    int("memoryAllocatableEvictLowerPercent").crd_range(FROM_ZERO).below("memoryAllocatableEvictThresholdPercent"),
    int("cpuEvictBESatisfactionUpperPercent").range(PERCENT),
    int("cpuEvictBESatisfactionLowerPercent").range(PERCENT).below("cpuEvictBESatisfactionUpperPercent"),
    int("cpuEvictBEUsageThresholdPercent").range(PERCENT),
    int("cpuEvictTimeWindowSeconds").range(FROM_ONE),
    int("cpuEvictThresholdPercent").crd_range(PERCENT),
    int("cpuEvictLowerPercent").crd_range(PERCENT).below("cpuEvictThresholdPercent").derived(),
    int("cpuAllocatableEvictThresholdPercent").crd_range(FROM_ZERO),
    int("cpuAllocatableEvictLowerPercent").crd_range(FROM_ZERO).below("cpuAllocatableEvictThresholdPercent"),
    field("cpuEvictPolicy", Word(&["evictByRealLimit", "evictByAllocatable"])).default(r#""evictByRealLimit""#),
    field("evictEnabledPriorityThreshold", Int32),
    field("allocatableEvictPriorityThreshold", Int32).range(Range(0.0, 7999.0)),
];

pub const QOS: &[Field] = &[
    field(
        "policies",
        Object(&[
            field("cpuPolicy", Choice(&["groupIdentity", "coreSched"])),
            field("netQOSPolicy", Choice(&["tc", "terway-qos"])),
        ]),
    ),
    field("lsrClass", CLASS),
    field("lsClass", CLASS),
    field("beClass", CLASS),
    field("systemClass", CLASS),
    field("cgroupRoot", CLASS),
];

const CLASS: Shape = Object(&[
    field("cpuQOS", Object(CPU_QOS)),
    field("memoryQOS", Object(MEMORY_QOS)),
    field("blkioQOS", Object(&[ENABLE, field("blocks", List(&Object(BLOCK)))])),
    field("resctrlQOS", Object(RESCTRL_QOS)),
    field("networkQOS", Object(NETWORK_QOS)),
]);

const CPU_QOS: &[Field] = &[
    ENABLE,
    int("groupIdentity").range(Range(-1.0, 2.0)),
    int("schedIdle").range(SWITCH),
    field("coreExpeller", Bool),
];

const MEMORY_QOS: &[Field] = &[
    ENABLE,
    int("minLimitPercent").range(PERCENT).storable(FROM_ZERO),
    int("lowLimitPercent").range(PERCENT).storable(FROM_ZERO),
    int("throttlingPercent").range(PERCENT).storable(FROM_ZERO),
    int("wmarkRatio").crd_range(PERCENT),
    int("wmarkScalePermill").crd_range(Range(1.0, 1000.0)),
    int("wmarkMinAdj").crd_range(Range(-25.0, 50.0)),
    int("priorityEnable").range(SWITCH),
    int("priority").range(Range(0.0, 12.0)),
    int("oomKillGroup").range(SWITCH),
    field("pageCacheEnable", Bool),
    int("pageCacheLimitPercent").crd_range(PERCENT),
    int("pageCacheLimitSize"),
    field("pageCacheReclaimSync", Bool),
];

const BLOCK: &[Field] = &[
    field("name", Text),
    field("type", Word(&["device", "volumegroup", "podvolume"])),
    field("ioCfg", Object(BLOCK_IO)).default("{}"),
];

const BLOCK_IO: &[Field] = &[
    int("readIOPS").storable(FROM_ZERO),
    int("writeIOPS").storable(FROM_ZERO),
    int("readBPS").storable(FROM_ZERO),
    int("writeBPS").storable(FROM_ZERO),
    int("ioWeightPercent").storable(Range(1.0, 100.0)),
    int("readLatency"),
    int("writeLatency"),
    int("readLatencyPercent").storable(PERCENT),
    int("writeLatencyPercent").storable(PERCENT),
    field("enableUserModel", Bool),
    int("modelReadBPS").storable(FROM_ONE),
    int("modelWriteBPS").storable(FROM_ONE),
    int("modelReadSeqIOPS").storable(FROM_ONE),
    int("modelWriteSeqIOPS").storable(FROM_ONE),
    int("modelReadRandIOPS").storable(FROM_ONE),
    int("modelWriteRandIOPS").storable(FROM_ONE),
];

const RESCTRL_QOS: &[Field] = &[
    ENABLE,
    int("catRangeStartPercent").crd_range(PERCENT).below("catRangeEndPercent"),
    int("catRangeEndPercent").crd_range(PERCENT),
    int("mbaPercent").crd_range(PERCENT),
];

const NETWORK_QOS: &[Field] = &[
    ENABLE,
    field("ingressRequest", Bandwidth).range(PERCENT).server_default(0),
    field("ingressLimit", Bandwidth).range(PERCENT).server_default(100),
    field("egressRequest", Bandwidth).range(PERCENT).server_default(0),
    field("egressLimit", Bandwidth).range(PERCENT).server_default(100),
];

pub const CPU_BURST: &[Field] = &[
    field("policy", Word(&["none", "cpuBurstOnly", "cfsQuotaBurstOnly", "auto"])).default(r#""none""#),
    int("cpuBurstPercent").default("1000").range(Range(1.0, 10000.0)).storable(Range(0.0, 10000.0)),
    int("cfsQuotaBurstPercent").default("300").range(Range::from(100.0)),
    int("cfsQuotaBurstPeriodSeconds").default("-1").range(Range::from(-1.0)),
    int("sharePoolThresholdPercent").default("50").range(PERCENT),
];

pub const SYSTEM: &[Field] = &[
    int("minFreeKbytesFactor").range(FROM_ONE),
    int("watermarkScaleFactor").range(Range(1.0, 400.0)),
    int("memcgReapBackGround").range(SWITCH),
    int("pageCacheLimitEnabled").range(SWITCH),
    int("schedGroupIdentityEnabled"),
    int("schedIdleSaverWmark"),
    field("schedFeatures", Map(&Bool)),
    field("totalNetworkBandwidth", Quantity).default(r#""0""#),
];

pub const HOST_APPLICATION: &[Field] = &[field("applications", List(&Object(APPLICATION)))];

pub const APPLICATION: &[Field] = &[
    field("name", Text),
    field("priority", Word(&["koord-prod", "koord-mid", "koord-batch", "koord-free"])),
    field("qos", Word(&["LSE", "LSR", "LS", "BE", "SYSTEM"])),
    field(
        "cgroupPath",
        Object(&[
            field("base", Word(&["CgroupRoot", "Kubepods", "KubepodsBurstable", "KubepodsBesteffort"])),
            field("parentDir", Text),
            field("relativePath", Text),
        ]),
    ),
    field("strategy", Object(&[])),
];

const fn ratio(name: &'static str) -> Field {
    field(name, Float).range(Range(1.0, 5.0))
}

const MODEL_RATIOS: Shape = Object(&[
    ratio("baseRatio"),
    ratio("hyperThreadEnabledRatio"),
    ratio("turboEnabledRatio"),
    ratio("hyperThreadTurboEnabledRatio"),
]);

pub const NORMALIZATION: &[Field] = &[OFF_BY_DEFAULT, ratio("defaultRatio"), field("ratioModel", Map(&MODEL_RATIOS))];

pub const AMPLIFICATION: &[Field] = &[OFF_BY_DEFAULT, field("resourceAmplificationRatio", Map(&Float)).range(FROM_ONE)];
