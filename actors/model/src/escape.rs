//! Keeps users' text from acting on a terminal or breaking a log line.

/// `text` with its control and invisible characters written as escapes.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '"' | '\'' | '\\') { safe.push(c) } else { safe.extend(c.escape_debug()) }
    }
    safe
}
