//! The output that the docs show is what the commands print.

use super::*;

/// A `console` block holds one command and its output, where a line of `…` stands for lines left out.
#[test]
fn the_examples_in_the_docs_are_real() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    for (page, folder) in
        [("README.md", ""), ("docs/advise.md", ""), ("docs/explain.md", "integration-tests/recordings")]
    {
        let text = std::fs::read_to_string(root.join(page)).unwrap();
        let blocks: Vec<_> = text.split("```console\n$ ").skip(1).filter_map(|rest| rest.split_once("```")).collect();
        assert!(!blocks.is_empty(), "{page} has examples");
        for (block, _) in blocks {
            let (command, shown) = block.split_once('\n').unwrap();
            let arguments = command.trim_start_matches("cargo run -q -- ").trim_start_matches("headroom ");
            let printed = Ran::of(Command::new(BINARY).args(arguments.split(' ')).current_dir(root.join(folder))).out;
            for part in shown.split("…\n") {
                assert!(printed.contains(part), "{page} shows\n{part}\nbut `{command}` prints\n{printed}");
            }
        }
    }
}
