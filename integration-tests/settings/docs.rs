//! docs/settings.md says what the schema says.

use headroom_model::settings::{
    Section, Settings, Wire,
    field::{Field, Range, Shape, defaults},
    overrides::OVERRIDES,
};
use serde_json::Value;

const PAGE: &str = include_str!("../../docs/settings.md");

/// The text of the page's `n`th block in this language.
pub fn block(language: &str, n: usize) -> &'static str {
    PAGE.split(&format!("```{language}\n")).nth(n + 1).unwrap().split("```").next().unwrap()
}

fn values(field: &Field, shape: Shape) -> String {
    let range = [field.range, field.storable].into_iter().find(|range| *range != Range::ANY);
    let number = || range.map_or("integer".into(), |range| range.to_string());
    match shape {
        Shape::Bool => "true, false".into(),
        Shape::Int | Shape::Int32 | Shape::Float => {
            number() + &field.below.map_or_else(String::new, |upper| format!(", below `{upper}`"))
        }
        Shape::Bandwidth => number() + ", or a quantity",
        Shape::Word(words) | Shape::Choice(words) | Shape::Enum(words) => words.join(", "),
        Shape::Text => "string".into(),
        Shape::Quantity => "quantity".into(),
        Shape::Duration => "duration".into(),
        Shape::Object(_) | Shape::Foreign | Shape::Any | Shape::Metadata(_) => "object".into(),
        Shape::Map(inner) => format!("map of {}", values(field, *inner)),
        Shape::List(inner) => format!("list of {}", values(field, *inner)),
    }
}

/// The first three cells of each row.
fn rows(prefix: &str, fields: &[Field], defaults: &Value) -> Vec<[String; 3]> {
    let of_field = |field: &Field| {
        let (path, default) = (format!("{prefix}{}", field.name), &defaults[field.name]);
        match field.shape {
            Shape::Object(inner @ [_, ..]) => rows(&format!("{path}."), inner, default),
            Shape::List(Shape::Object(inner)) => rows(&format!("{path}[]."), inner, default),
            Shape::Map(Shape::Object(inner)) => rows(&format!("{path}.*."), inner, default),
            shape => {
                let default = match default {
                    Value::Null => field.server_default.map(|value| value.to_string()).unwrap_or_default(),
                    Value::String(text) => text.clone(),
                    other => other.to_string(),
                };
                vec![[format!("`{path}`"), default, values(field, shape)]]
            }
        }
    };
    fields.iter().flat_map(of_field).collect()
}

#[test]
fn the_tables_list_every_field_with_its_default_and_range_and_nothing_else() {
    for section in Section::ALL {
        let text = PAGE.split(&format!("## `{section}`\n")).nth(1).unwrap().split("\n## ").next().unwrap();
        let cells = |line: &str| [1, 2, 3].map(|i| line.split('|').nth(i).unwrap().trim().to_owned());
        let written: Vec<_> = text.lines().filter(|line| line.starts_with("| `")).map(cells).collect();
        let expected = match (section, section.fields()) {
            // The classes are alike, and the page lists their fields once.
            (Section::Qos, [policies, Field { shape: Shape::Object(class), .. }, ..]) => {
                [rows("", &[*policies], &Value::Null), rows("", class, &Value::Null)].concat()
            }
            (_, fields) => rows("", fields, &defaults(fields)),
        };
        assert_eq!(written, expected, "{section}");
    }
}

#[test]
fn every_label_and_annotation_is_listed() {
    for entry in OVERRIDES {
        assert!(PAGE.contains(&format!("| `{}` |", entry.name)), "{}", entry.name);
    }
}

#[test]
fn the_example_uses_every_key_and_has_no_fault() {
    let example: Wire = serde_saphyr::from_str(block("yaml", 0)).unwrap();
    assert!(Section::ALL.iter().all(|section| example.data.contains_key(section.key())));
    assert_eq!(Settings::parse(&example.data).findings(), []);
}
