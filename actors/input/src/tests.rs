use std::io::{Cursor, Write};

use flate2::{Compression, write::GzEncoder};

use headroom_model::kind;

use super::*;

const NODE: &str = r#"{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"}}"#;

fn read(bytes: impl Into<Vec<u8>>) -> Result<(Vec<String>, Notes), String> {
    let mut input = Input::new("f", Cursor::new(bytes.into()), &[kind::NODE, kind::POD, kind::DEVICE]);
    let describe = |entry: Entry| format!("{} {} {}", entry.origin.line, entry.kind, entry.key);
    let entries: Result<_, _> = input.by_ref().map(|entry| entry.map(describe)).collect();
    Ok((entries.map_err(|error| error.to_string())?, input.notes().clone()))
}

fn entries(bytes: impl Into<Vec<u8>>) -> Vec<String> {
    read(bytes).unwrap().0
}

fn event(r#type: &str) -> String {
    format!("{{\"type\":\"{type}\",\"object\":{NODE}}}\n")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn objects_events_and_lists_follow_one_another_with_their_lines() {
    let text = format!("{NODE}\n\n{}{{\"items\": [\n{NODE},\n{NODE}],\n\"kind\": \"List\"}}[{NODE}]", event("DELETED"));
    assert_eq!(entries(text), ["1 Node a", "3 Node a", "5 Node a", "6 Node a", "7 Node a"]);
}

#[test]
fn the_items_of_a_typed_list_take_its_kind_wherever_that_stands() {
    let items = r#""items":[{"metadata":{"name":"p","namespace":"n"}}]"#;
    assert_eq!(entries(format!(r#"{{"kind":"PodList",{items}}}"#)), ["1 Pod n/p"]);
    assert_eq!(entries(format!(r#"{{{items},"kind":"PodList"}}"#)), ["1 Pod n/p"]);
    assert_eq!(read(format!(r#"{{{items},"kind":"List"}}"#)).unwrap_err(), "f:1: the object has no kind");
}

#[test]
fn yaml_reads_the_same_however_it_was_saved() {
    let yaml = "\n# two documents\n---\nkind: Node\nmetadata: {name: a}\n---\n---\nkind: List\nitems:\n\
                - kind: Pod # first\n  metadata: {name: n, namespace: y}\n";
    let utf16: Vec<u8> = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [yaml.into(), yaml.replace('\n', "\r\n").into(), format!("\u{feff}{yaml}").into(), utf16, gzip(yaml)] {
        assert_eq!(entries(saved), ["4 Node a", "10 Pod y/n"]);
    }
    assert_eq!(entries("\n  kind: Node\n  metadata: {name: a}"), ["2 Node a"]);
}

#[test]
fn yaml_gives_the_values_of_the_same_json_even_beyond_64_bits() {
    let spec =
        r#"[99999999999999999999, -99999999999999999999, 18446744073709551615, -1, 0.5, true, null, {"a": "1"}]"#;
    let mut input =
        Input::new("f", Cursor::new(format!("kind: Node\nmetadata: {{name: a}}\nspec: {spec}")), &[kind::NODE]);
    let object = input.next().unwrap().unwrap().value().unwrap();
    assert_eq!(object["spec"], spec.parse::<serde_json::Value>().unwrap());
}

#[test]
fn other_kinds_are_skipped_and_counted() {
    let text = "kind: Secret\n---\nkind: Secret\n---\napiVersion: other.io/v1\nkind: Device";
    let (entries, notes) = read(text).unwrap();
    assert_eq!((entries, notes.skipped), (vec![], [("Device (other.io/v1)".into(), 1), ("Secret".into(), 2)].into()));
}

#[test]
fn bad_input_names_the_file_the_line_and_the_cause() {
    for (text, message) in [
        (format!("{NODE}\n{{\"kind\": {{\n\"a\" 1}}}}\n"), "f:3: not valid JSON: expected `:`"),
        (format!("{NODE}\nnonsense"), "f:2: not valid JSON: expected an object"),
        ("{\"kind\": \"Node\",\n}".into(), "f:2: not valid JSON"),
        (event("CHANGED"), "f:1: the event type \"CHANGED\" is not"),
        (r#"{"type":"ADDED","time":"noon"}"#.into(), "f:1: time: "),
        (r#"{"kind":"Node"}"#.into(), "f:1: the Node has no metadata.name"),
        (format!("{{\"items\":[{NODE},"), "f:1: the input ends before"),
        ("kind: Node\nmetadata:\n  name: a\n name: b".into(), "f:4: not valid YAML"),
        ("NAME STATUS\na Ready".into(), "f:1: this is plain text"),
        ("\nkind:\u{a0}Node".into(), "the line has a no-break space"),
        ("kind: Node\nmetadata:\n  name: a\n  uid:\u{a0}b\n  namespace: c".into(), "the line has a no-break space"),
        (r#"{"headroomRecording":3}"#.into(), "format version 3, and this Headroom reads up to version 2"),
        (format!("{{\"items\":[{}", "{},".repeat(1000)), "f:1: the item has no kind and no metadata.name"),
        (format!("{{\"a\":\"{}\"}}", "x".repeat(17 << 20)), "f:1: an object is larger than 16 MiB"),
        (format!("a: {}", "[".repeat(100_000)), "not valid YAML"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_recording_cut_anywhere_gives_its_whole_lines_and_says_so() {
    let header = "{\"headroomRecording\":1}\n";
    let whole = format!("{header}{}{}{{\"type\":\"END\"}}", event("ADDED"), event("MODIFIED"));
    assert_eq!(read(&*whole).unwrap().1.cut_off, None);
    for length in header.len()..whole.len() {
        let (entries, notes) = read(&whole[..length]).unwrap();
        assert_eq!(entries.len(), whole[..length].matches("}}}").count());
        assert_eq!(notes.cut_off.unwrap().line, entries.len() as u64 + 2);
    }
    let zipped = gzip(&whole);
    let (entries, notes) = read(&zipped[..zipped.len() - 40]).unwrap();
    assert_eq!((entries.len(), notes.cut_off.unwrap().line), (1, 3));
}

#[test]
fn a_value_may_straddle_any_refill_of_the_buffer() {
    let object = r#"{"kind":"Node","n":-1.5e+3,"metadata":{"name":"é","n":[-2.5e-1,true,"\u00e9"]}}"#;
    for cut in 0..object.len() {
        assert_eq!(entries(" ".repeat((1 << 18) - cut) + object), ["1 Node é"]);
    }
}

#[test]
fn many_objects_may_share_one_anchor() {
    let item = |number| format!("- {{kind: Node, metadata: {{name: n{number}}}, status: {{<<: *size}}}}\n");
    let items: String = (0..5000).map(item).collect();
    assert_eq!(entries(format!("kind: List\nsize: &size {{capacity: {{cpu: 1}}}}\nitems:\n{items}")).len(), 5000);
}

#[test]
fn gzipped_filler_is_refused_early() {
    for (start, filler) in [("", " "), ("{\"kind\":\"List\",\"items\":[", "{\"kind\":\"A\"},"), ("items:\n", "- {}\n")]
    {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(format!("{start}{}", filler.repeat((20 << 20) / filler.len())).as_bytes()).unwrap();
        let error = read(encoder.finish().unwrap()).unwrap_err();
        assert!(error.contains("expands more than 500 times"), "{error}");
    }
}

#[test]
fn a_second_recording_deletes_what_its_opening_snapshot_does_not_list() {
    let recording = |time: &str, nodes: &[&str]| {
        let node = |name| {
            format!(r#"{{"type":"ADDED","time":"{time}","object":{{"kind":"Node","metadata":{{"name":"{name}"}}}}}}"#)
        };
        format!(
            r#"{{"headroomRecording":1}}{}{{"type":"END","time":"{time}"}}"#,
            nodes.iter().map(node).collect::<String>()
        )
    };
    let both = recording("2027-01-01T00:00:00Z", &["a", "b"]) + &recording("2027-01-02T00:00:00Z", &["b"]);
    let deleted = Input::new("f", Cursor::new(both), &[kind::NODE]).map(Result::unwrap).filter(|entry| entry.deleted);
    let deleted: Vec<_> = deleted.map(|entry| format!("{} {}", entry.key, entry.time.unwrap())).collect();
    assert_eq!(deleted, ["a 2027-01-02T00:00:00Z"]);
}

#[test]
fn the_time_of_a_dump_is_not_set_by_a_minority_of_clocks() {
    let time = |minutes: &[i64]| {
        let reports = minutes.iter().map(|minute| ("n".into(), Timestamp::from_second(minute * 60).unwrap()));
        time_of_dump(reports).map(|time| time.as_second() / 60)
    };
    assert_eq!(
        [&[100, 101, 160][..], &[100, 160], &[100, 100, 104], &[0, 100, 100, 101, 900, 900], &[]].map(time),
        [Some(101), Some(100), Some(100), Some(101), None]
    );
}
