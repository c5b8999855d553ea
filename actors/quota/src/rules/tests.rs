use headroom_model::{
    Resources,
    gates::Gate,
    views::quota::{
        DEFAULT, FORCE_UPDATE_LABEL, Figure, NAMESPACES_ANNOTATION, PARENT_LABEL, STRICT_KEYS_ANNOTATION,
        WEIGHT_ANNOTATION,
    },
};
use serde_json::json;

use super::*;
use crate::fixtures::{cores, quota, shared, view};

/// The names that have one pod, as a label and as a namespace.
struct Pods(&'static str, &'static str);

const NO_PODS: &Pods = &Pods("", "");

impl PodCounts for Pods {
    fn labelled(&self, quota: &str) -> usize {
        (self.0 == quota).into()
    }

    fn in_namespace(&self, namespace: &str) -> usize {
        (self.1 == namespace).into()
    }
}

fn with(mut quota: Quota, edit: impl FnOnce(&mut Quota)) -> Quota {
    edit(&mut quota);
    quota
}

fn parent(name: &str, above: &str, min: i64) -> Quota {
    with(quota(name, above, min, 100), |quota| quota.place.is_parent = true)
}

fn forced(quota: Quota) -> Quota {
    with(quota, |quota| quota.labels = [(FORCE_UPDATE_LABEL, "true")].into_iter().collect())
}

fn in_tree(quota: Quota) -> Quota {
    with(quota, |quota| quota.place.tree = Some("t".into()))
}

fn annotated(key: &str, value: &str) -> Quota {
    let metadata = json!({"name": "new", "namespace": "default", "annotations": {key: value}});
    view(&json!({"metadata": metadata, "spec": {"max": cores(4)}, "status": {"used": {"cpu": 5, "memory": 1}}}))
}

/// `org` has a min of 10, of which `web` has 6.
fn relatives() -> Hierarchy {
    let web = with(quota("web", "org", 6, 50), |quota| quota.place.namespaces = vec!["shop".into()]);
    shared([parent("org", "", 10), web]).collect()
}

fn create(quota: Quota) -> Vec<Violation> {
    check_create(&quota, &relatives(), Gates::default())
}

fn update(name: &str, pods: &Pods, edit: impl FnOnce(&mut Quota)) -> Vec<Violation> {
    let (quotas, gates) = (relatives(), Gates::default());
    let old = quotas.get(name).unwrap();
    check_update(old, &with(Quota::clone(old), edit), &quotas, pods, gates)
}

#[track_caller]
fn assert_refused(violations: Vec<Violation>, reason: &str) {
    let said: Vec<_> = violations.iter().filter(|violation| violation.refuses()).map(Violation::to_string).collect();
    assert!(said.iter().any(|said| said.contains(reason)), "{said:#?}");
}

#[test]
fn a_fault_names_the_object_the_field_the_value_and_the_rule() {
    let said: Vec<_> = create(quota("new", "", 9, 5)).iter().map(Violation::to_string).collect();
    assert_eq!(said, [r#"ElasticQuota default/new: spec.min[cpu] is "9": min may not be above max, which is 5"#]);
}

#[test]
fn control_characters_in_a_fault_are_escaped() {
    assert_refused(create(quota("new", "a\u{1b}[2J", 0, 1)), r#"is "a\u{1b}[2J": the parent must exist"#);
}

#[test]
fn amounts_must_make_sense_by_themselves() {
    assert_refused(create(quota("new", "", -1, 5)), r#"spec.min[cpu] is "-1": the amount of cpu may not be negative"#);
    assert_refused(create(quota("new", "", -2, -1)), r#"spec.max[cpu] is "-1": the amount of cpu may not be"#);
    assert_refused(create(annotated(WEIGHT_ANNOTATION, r#"{"cpu": -1}"#)), "shared-weight] is");
    assert_refused(create(with(quota("new", "", 1, 5), |new| new.min.set("gpu", 1))), "must be in max too");
}

#[test]
fn a_strict_max_must_cover_what_is_used() {
    let strict = |keys| create(annotated(STRICT_KEYS_ANNOTATION, keys));
    assert_refused(strict(r#"["cpu"]"#), "max must cover the 5 in use");
    assert_refused(strict(r#"["memory"]"#), "spec.max[memory] is not set");
    assert_eq!(strict(r#"["gpu"]"#), []);
}

#[test]
fn only_the_weight_and_the_strict_keys_must_parse() {
    assert_refused(create(annotated(WEIGHT_ANNOTATION, "{")), "shared-weight]: it must be valid JSON");
    assert_refused(create(annotated(STRICT_KEYS_ANNOTATION, "cpu")), "resource-keys]: it must be valid JSON");
    let violations = create(annotated(NAMESPACES_ANNOTATION, "shop"));
    assert_eq!(violations.iter().map(Violation::refuses).collect::<Vec<_>>(), [false]);
}

#[test]
fn a_name_and_a_namespace_each_belong_to_one_quota() {
    let elsewhere = with(quota("web", "", 0, 1), |quota| quota.key = "other/web".into());
    assert_refused(create(elsewhere), "unique across namespaces, and default/web has this one");
    assert_refused(create(annotated(NAMESPACES_ANNOTATION, r#"["shop"]"#)), "shop belongs to default/web");
    assert_eq!(update("web", NO_PODS, |web| web.place.namespaces.push("cart".into())), []);
}

#[test]
fn a_parent_must_exist_and_be_one() {
    assert_refused(create(quota("new", "gone", 0, 1)), r#"parent] is "gone": the parent must exist"#);
    assert_refused(create(quota("new", "web", 0, 1)), "is-parent=true");
}

#[test]
fn a_quota_shares_its_tree_with_its_family_and_never_leaves_it() {
    assert_refused(create(in_tree(quota("new", "org", 0, 1))), "its parent org, which is in the default tree");
    let orphans = shared([in_tree(quota("orphan", "new", 0, 1))]).collect();
    assert_refused(
        check_create(&parent("new", "", 0), &orphans, Gates::default()),
        "its child orphan, which is in the",
    );
    assert_refused(update("web", NO_PODS, |web| web.place.tree = Some("t".into())), "cannot change trees");
}

#[test]
fn a_family_names_the_same_resources_unless_the_gate_lets_children_name_fewer() {
    let more = || with(quota("new", "org", 0, 1), |new| new.max.set("gpu", 1));
    let fewer = with(quota("new", "org", 0, 1), |new| (new.min, new.max) = Default::default());
    assert_refused(create(more()), "the same resources as that of its parent org");
    assert_refused(create(fewer.clone()), "spec.max[cpu] is not set");
    assert_refused(update("org", NO_PODS, |org| org.max.set("gpu", 1)), "that of its child web");
    assert_refused(update("org", NO_PODS, |org| org.min = Resources::default()), "a child's min may name only");

    let gates = Gates::default().with(Gate::ElasticQuotaEnableUpdateResourceKey, true);
    assert_eq!(check_create(&fewer, &relatives(), gates), []);
    assert_refused(check_create(&more(), &relatives(), gates), "a child's max may name only");
}

#[test]
fn mins_add_up_to_no_more_than_the_parents_unless_forced() {
    assert_eq!(create(quota("new", "org", 4, 50)), []);
    assert_refused(
        create(quota("new", "org", 5, 50)),
        "the mins under org would add up to 11, above its own min of 10",
    );
    assert_eq!(create(forced(quota("new", "org", 5, 50))), []);
    assert_eq!(create(with(quota("new", "org", 5, 50), |new| new.place.is_root = true)), []);
    assert_eq!(update("web", NO_PODS, |web| web.min = cores(10)), []);
    assert_refused(update("org", NO_PODS, |org| org.min = cores(5)), "its children's, which add up to 6");
}

#[test]
fn a_raised_min_must_fit_in_some_ancestors_guarantee() {
    let guaranteed = |quota, amount| with(in_tree(quota), |quota| quota.stored[Figure::Guaranteed] = cores(amount));
    let check = |top| {
        let stored = [(parent("top", "", 10), top), (parent("org", "top", 10), 10), (quota("busy", "org", 1, 50), 9)];
        let quotas = shared(stored.map(|(quota, amount)| guaranteed(quota, amount))).collect();
        let gates = Gates::default().with(Gate::ElasticQuotaGuaranteeUsage, true);
        check_create(&in_tree(quota("new", "org", 3, 50)), &quotas, gates)
    };
    assert_refused(check(11), "top would need 12 and is guaranteed 11");
    assert_eq!(check(12), []);
}

#[test]
fn a_quota_cannot_move_under_itself_or_a_descendant() {
    for below in ["org", "web"] {
        assert_refused(update("org", NO_PODS, |org| org.place.parent = Some(below.into())), "one of its descendants");
    }
}

#[test]
fn a_stored_cycle_stops_no_review_and_can_be_mended() {
    let quotas: Hierarchy = shared([parent("a", "b", 0), parent("b", "a", 0)].map(in_tree)).collect();
    let gates = Gates::default().with(Gate::ElasticQuotaGuaranteeUsage, true);
    assert_eq!(check_create(&in_tree(quota("new", "a", 0, 1)), &quotas, gates), []);
    assert_eq!(check_update(quotas.get("a").unwrap(), &in_tree(parent("a", "", 0)), &quotas, NO_PODS, gates), []);
}

#[test]
fn a_role_changes_only_while_nothing_depends_on_it() {
    assert_refused(update("org", NO_PODS, |org| org.place.is_parent = false), "has 1, such as web");
    let promote = |pods| update("web", pods, |web| web.place.is_parent = true);
    assert_refused(promote(&Pods("web", "")), "cannot become a parent, and this one has 1 with the label");
    assert_refused(promote(&Pods("", "web")), "1 in the namespace web");
    assert_refused(promote(&Pods("", "shop")), "1 in the namespace shop");
    assert_eq!(promote(NO_PODS), []);
}

#[test]
fn the_system_quota_takes_status_writes_and_nothing_else() {
    let old = quota(SYSTEM, "", 9, 1);
    let check = |new| check_update(&old, &new, &relatives(), NO_PODS, Gates::default());
    assert_eq!(check(with(old.clone(), |new| new.stored[Figure::Used] = cores(1))), []);
    assert_refused(check(quota(SYSTEM, "", 0, 1)), "cannot be changed");
}

#[test]
fn only_an_empty_quota_or_a_duplicate_can_be_deleted() {
    let delete = |name, pods| check_delete(&quota(name, "", 0, 1), &relatives(), pods);
    assert_refused(delete(DEFAULT, NO_PODS), "a built-in quota cannot be deleted");
    assert_refused(delete("org", NO_PODS), "with children cannot be deleted");
    assert_refused(delete("web", &Pods("web", "")), "with pods cannot be deleted");
    assert_eq!(delete("web", &Pods("", "shop")), []);
    assert_eq!(check_delete(&with(parent("org", "", 0), |org| org.key = "x/org".into()), &relatives(), NO_PODS), []);
}

#[test]
fn a_new_quota_takes_the_root_its_parents_tree_and_its_max() {
    let quotas = shared([in_tree(parent("org", "", 0))]).collect();
    let given = |quota| defaults(&quota, &quotas);
    assert_eq!(given(quota("new", "", 0, 1)).unwrap().labels, [(PARENT_LABEL, ROOT.into())]);
    assert_eq!(given(quota("new", "org", 0, 1)).unwrap().labels, [(TREE_LABEL, "t".into())]);
    assert_eq!(given(quota("new", "gone", 0, 1)).unwrap_err().rule, Rule::MissingParent);
    assert_eq!(given(quota(ROOT, "", 0, 1)), Ok(Defaults::default()));
    let aligns = |weight| given(annotated(WEIGHT_ANNOTATION, weight)).unwrap().aligns_weight;
    assert_eq!(["", r#"{"gpu": 1}"#, r#"{"cpu": 1}"#].map(aligns), [true, true, false]);
}

#[test]
fn a_set_reports_every_fault_once_and_inherits_tree_ids() {
    let given = [
        in_tree(parent("top", "", 10)),
        parent("mid", "top", 10),
        in_tree(quota("a", "mid", 6, 9)),
        quota("b", "mid", 5, 9),
        quota("c", "mid", 4, 9),
        forced(quota("aa", "mid", 9, 9)),
        with(quota("c", "", 2, 1), |twin| twin.key = "other/c".into()),
        quota("lost", "gone", 0, 1),
        parent("self", "self", 0),
    ];
    let found: Vec<_> = check_all(shared(given), Gates::default()).iter().map(Violation::to_string).collect();
    let expected =
        [("b", "add up to 11"), ("c", "unique"), ("c", "above max"), ("lost", "must exist"), ("self", "under itself")];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (said, (name, reason)) in found.iter().zip(expected) {
        assert!(said.contains(&format!("/{name}: ")) && said.contains(reason), "{said}");
    }
}

#[test]
fn in_a_set_a_negative_min_makes_no_room_for_its_siblings() {
    let given = [parent("top", "", 10), quota("a", "top", -5, 9), quota("b", "top", 6, 9), quota("c", "top", 6, 9)];
    let found: Vec<_> = check_all(shared(given), Gates::default()).iter().map(Violation::to_string).collect();
    assert!(found.iter().any(|said| said.contains("/c: ") && said.contains("add up to 12")), "{found:#?}");
}
