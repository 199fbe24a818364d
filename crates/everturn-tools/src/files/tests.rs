use std::fs;
use std::io::Cursor;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use image::{ImageFormat, RgbImage};
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::output::{MAX_BYTES, MAX_LINES};

/// The sandbox is `root`, with the file `secret` beside it.
struct Place {
    outer: TempDir,
    sandbox: Sandbox,
}

impl Place {
    fn with(files: &[(&str, &str)]) -> Self {
        let outer = tempfile::tempdir().unwrap();
        fs::create_dir(outer.path().join("root")).unwrap();
        let place = Self { sandbox: Sandbox::open(&outer.path().join("root")).unwrap(), outer };
        for (path, content) in [("../secret", "hidden")].iter().chain(files) {
            fs::create_dir_all(place.path(path).parent().unwrap()).unwrap();
            fs::write(place.path(path), content).unwrap();
        }
        place
    }

    fn path(&self, path: &str) -> PathBuf {
        self.outer.path().join("root").join(path)
    }

    fn content(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn call<T: FileTool>(&self, arguments: Value) -> Result<ToolReturn, String> {
        let tool: T = serde_json::from_value(arguments).unwrap();
        tool.run(&self.sandbox, &CancellationToken::new()).map_err(|error| error.to_string())
    }

    fn says<T: FileTool>(&self, arguments: Value) -> String {
        self.call::<T>(arguments).unwrap().output.unwrap()
    }

    fn edit(&self, path: &str, pairs: &[(&str, &str)]) -> Result<ToolReturn, String> {
        let edits: Vec<_> = pairs.iter().map(|(old, new)| json!({"old": old, "new": new})).collect();
        self.call::<Edit>(json!({"path": path, "edits": edits}))
    }
}

#[test]
fn paths_stop_at_the_root() {
    let place = Place::with(&[("secret", "inner")]);
    for path in ["../secret", "/secret", "a/../../../secret", place.sandbox.real.join("secret").to_str().unwrap()] {
        assert_eq!(place.says::<Read>(json!({"path": path})), "inner");
    }
    place.says::<Write>(json!({"path": "../../new/file", "content": "x"}));
    assert_eq!(place.content("new/file"), "x");
    assert!(place.call::<Write>(json!({"path": "..", "content": ""})).unwrap_err().contains("not a regular file"));
    assert_eq!(place.sandbox.enter("../../sub").unwrap().real, place.sandbox.real.join("sub"));
}

#[test]
fn links_work_inside_and_never_lead_outside() {
    let place = Place::with(&[("dir/file", "inner")]);
    let absolute = place.outer.path().join("secret");
    let links = [("up", ".."), ("near", "../secret"), ("dangling", "../new"), ("far", absolute.to_str().unwrap())];
    for (name, target) in links.into_iter().chain([("chain", "near"), ("inner", "dir/file"), ("dir/back", "..")]) {
        symlink(target, place.path(name)).unwrap();
    }
    for path in ["up/secret", "up/new/file", "near", "dangling", "far", "chain"] {
        for result in [
            place.call::<Read>(json!({"path": path})),
            place.call::<Write>(json!({"path": path, "content": "changed"})),
            place.edit(path, &[("hidden", "changed")]),
            place.call::<Grep>(json!({"path": path, "pattern": "hidden"})),
            place.call::<Ls>(json!({"path": path})),
        ] {
            assert!(result.as_ref().is_err_and(|error| error.starts_with(&format!("{path}: a link"))), "{result:?}");
        }
    }
    assert!(place.sandbox.enter("up").is_err() && place.sandbox.enter("dir").unwrap().open_file("back/inner").is_err());
    assert_eq!(place.says::<Grep>(json!({"pattern": "hidden"})), "");
    assert_eq!((place.content("../secret"), fs::read_dir(&place.outer).unwrap().count()), ("hidden".into(), 2));

    place.edit("inner", &[("inner", "edited")]).unwrap();
    assert!(place.path("inner").is_symlink() && place.content("dir/file") == "edited");
}

#[test]
fn read_refuses_what_is_not_text() {
    let place = Place::with(&[("binary", "a\0b"), ("two", "a\nb"), ("empty", ""), ("broken", "GIF89a...")]);
    assert!(std::process::Command::new("mkfifo").arg(place.path("pipe")).status().unwrap().success());
    for (path, phrase) in [("binary", "neither"), ("pipe", "regular"), (".", "regular"), ("broken", "image")] {
        assert!(place.call::<Read>(json!({"path": path})).unwrap_err().contains(phrase), "{path}");
    }
    assert!(place.call::<Read>(json!({"path": "two", "offset": 3})).unwrap_err().contains("has 2 lines"));
    assert_eq!(place.says::<Read>(json!({"path": "empty"})), "");
}

#[test]
fn an_overlong_line_is_cut_at_a_character_and_reading_goes_on_after_it() {
    let place = Place::with(&[("long", &format!("{}\nnext\n", "日".repeat(MAX_BYTES)))]);
    let result = place.call::<Read>(json!({"path": "long"})).unwrap();
    assert!(result.output() == "日".repeat(MAX_BYTES / 3) && result.diagnostics[1].contains("offset 2"));
    assert_eq!(place.says::<Read>(json!({"path": "long", "offset": 2})), "next\n");
}

#[test]
fn images_are_fitted() {
    let place = Place::with(&[]);
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP] {
        for (size, fitted) in [((8, 4), (8, 4)), ((4_000, 16), (2_000, 8))] {
            let mut file = Vec::new();
            RgbImage::new(size.0, size.1).write_to(&mut Cursor::new(&mut file), format).unwrap();
            fs::write(place.path("picture"), &file).unwrap();
            let image = place.call::<Read>(json!({"path": "picture"})).unwrap().images.remove(0);
            let format = ImageFormat::from_mime_type(image.media_type).unwrap();
            let shown = image::load_from_memory_with_format(&image.data, format).unwrap();
            assert_eq!(((shown.width(), shown.height()), image.data == file), (fitted, size == fitted));
        }
    }
}

#[test]
fn edits_change_only_what_they_match() {
    for (before, pairs, after) in [
        ("\u{feff}a\r\nb\r\nc\r\n", &[("a\nb", "x\ny\nz")][..], "\u{feff}x\r\ny\r\nz\r\nc\r\n"),
        ("\u{feff}a\nb", &[("\u{feff}a", "\u{feff}x")], "\u{feff}x\nb"),
        ("a\r\nb\nc\r\n", &[("b", "x\r\ny")], "a\r\nx\ny\nc\r\n"),
        ("a b", &[("b", "a"), ("a", "b")], "b a"),
        ("“é” – 日本語  \r\nשלום \t\n‘k’ ", &[("\"é\" - 日本語\nשלום", "ok")], "ok \t\n‘k’ "),
        ("“a” \"a\"", &[("\"a\"", "x")], "“a” x"),
        ("ab\na\u{a0}\nc", &[("a ", "x")], "ab\nx\u{a0}\nc"),
        ("a\n‘b’", &[("'b'\n", "x")], "a\nx"),
    ] {
        let place = Place::with(&[("file", before)]);
        let details = place.edit("file", pairs).unwrap().details.unwrap();
        assert_eq!(place.content("file"), after);
        assert!(details.contains("@@"), "{details}");
    }
}

#[test]
fn write_keeps_the_line_ends_that_a_model_cannot_see() {
    for (before, content, exact, after) in [
        ("a\r\nb\r\nc\n", "x\ny\n", false, "x\r\ny\r\n"),
        ("a\r\nb\r\n", "x\ny\n", true, "x\ny\n"),
        ("a\r\nb\r\n", "x\r\ny\n", false, "x\r\ny\n"),
        ("a\r\nb\nc\n", "x\ny\n", false, "x\ny\n"),
        ("", "x\n", false, "x\n"),
    ] {
        let place = Place::with(&[("file", before)]);
        place.says::<Write>(json!({"path": "file", "content": content, "exact": exact}));
        assert_eq!(place.content("file"), after);
    }
}

#[test]
fn a_bad_edit_fails_the_whole_call() {
    let place = Place::with(&[("file", "one aaa two\n")]);
    for (old, phrase) in [("", "empty"), ("\t", "not in"), ("six", "not in"), ("aa", "once"), ("ne a", "overlaps")] {
        assert!(place.edit("file", &[("one", "1"), (old, "x")]).unwrap_err().contains(phrase), "{old}");
    }
    assert!(place.edit("file", &[("one", "one")]).unwrap_err().contains("as it is"));
    assert_eq!(place.content("file"), "one aaa two\n");
}

#[test]
fn edits_of_one_file_take_turns_and_keep_its_mode() {
    let place = &Place::with(&[("file", &(0..16).map(|number| format!("<{number}>")).collect::<String>())]);
    fs::set_permissions(place.path("file"), PermissionsExt::from_mode(0o750)).unwrap();
    symlink("file", place.path("link")).unwrap();
    std::thread::scope(|scope| {
        for number in 0..16 {
            scope.spawn(move || place.edit(["file", "link"][number % 2], &[(&format!("<{number}>"), "x")]).unwrap());
        }
    });
    assert_eq!(place.content("file"), "x".repeat(16));
    assert_eq!(fs::metadata(place.path("file")).unwrap().permissions().mode() & 0o777, 0o750);
}

#[test]
fn ls_and_grep_honour_gitignore() {
    let place = Place::with(&[
        (".gitignore", "*.log\r\n/target/\r\n"),
        (".git/HEAD", "Мир"),
        ("target/a.rs", "Мир"),
        ("src/.gitignore", "!kept.log\n/skip.rs"),
        ("src/a.rs", "\u{feff}Мир\r\nnot\r\nмир\r\n"),
        ("src/deep/skip.rs", "(Мир)"),
        ("src/gone.log", "Мир"),
        ("src/kept.log", "Мир\0"),
        ("src/skip.rs", "Мир"),
    ]);
    assert_eq!(place.says::<Ls>(json!({})), ".gitignore\nsrc/\n");
    assert_eq!(place.says::<Ls>(json!({"path": "/src"})), "src/.gitignore\nsrc/a.rs\nsrc/deep/\nsrc/kept.log\n");
    assert_eq!(place.says::<Ls>(json!({"glob": "*.rs"})), "src/a.rs\nsrc/deep/skip.rs\n");
    assert_eq!(place.says::<Ls>(json!({"glob": "src/*.rs"})), "src/a.rs\n");
    assert_eq!(place.says::<Ls>(json!({"path": "src", "glob": "deep/*"})), "src/deep/skip.rs\n");
    let found = place.says::<Grep>(json!({"pattern": "^мир$", "ignore_case": true}));
    assert_eq!(found, "src/a.rs:1:Мир\nsrc/a.rs:3:мир\n");
    assert_eq!(place.says::<Grep>(json!({"pattern": "(М", "literal": true})), "src/deep/skip.rs:1:(Мир)\n");
}

#[test]
fn grep_counts_lines_across_blocks_and_stops_when_full() {
    let place = Place::with(&[("big", &("line\n".repeat(50_000) + &"x".repeat(99_999) + "needle"))]);
    let found = place.says::<Grep>(json!({"pattern": "needle"}));
    assert!(found.starts_with("big:50001:…x") && found.contains("needle") && found.len() < 500, "{found}");
    let all = place.call::<Grep>(json!({"pattern": "line"})).unwrap();
    assert!(all.output().lines().count() == MAX_LINES && all.diagnostics[0].contains("narrower"));
}

#[test]
fn a_directory_keeps_its_name_and_has_one_worker() {
    let place = Place::with(&[]);
    let name = place.sandbox.claim().unwrap();
    assert!(Sandbox::open(&place.path("")).unwrap().claim().is_err());
    assert_ne!(Place::with(&[]).sandbox.claim().unwrap(), name);
    fs::rename(place.path("").components().as_path(), place.outer.path().join("moved")).unwrap();
    // Closing would not do: a child that another test is starting may share the handle.
    rustix::fs::flock(&place.sandbox.dir, rustix::fs::FlockOperation::Unlock).unwrap();
    assert_eq!(Sandbox::open(&place.outer.path().join("moved")).unwrap().claim().unwrap(), name);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn pages_add_up_to_the_file(piece in "[aé日\r\n]{0,20}\n[ab]?", repeats in 1..9_000usize, limit in 500..3_000) {
        let content = piece.repeat(repeats);
        let place = Place::with(&[("file", &content)]);
        let (mut read, mut offset) = (String::new(), json!(1));
        while !offset.is_null() {
            let page = place.call::<Read>(json!({"path": "file", "offset": offset, "limit": limit})).unwrap();
            prop_assert!(page.output().len() <= MAX_BYTES && page.output().lines().count() <= MAX_LINES);
            read += page.output();
            offset = serde_json::from_str::<Value>(page.structured()).unwrap()["next_offset"].take();
        }
        prop_assert!(read == content);
    }

    #[test]
    fn a_loose_edit_leaves_the_rest_alone(head in "[a“–\u{a0} \t\r\n日]{0,12}", tail in "[a“–\u{a0} \t\r\n日]{0,12}") {
        let place = Place::with(&[("file", &format!("{head}‘x \r\ny’{tail}"))]);
        place.edit("file", &[("'x\ny'", "new")]).unwrap();
        prop_assert_eq!(place.content("file"), format!("{head}new{tail}"));
    }
}
