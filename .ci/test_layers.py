"""Checks that layers.py finds a cycle however its imports are spelled, and nothing else."""

import tempfile
import unittest
from pathlib import Path

from layers import Crate


def cycles(files: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, code in files.items():
            file = Path(folder, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(code)
        return [cycle.replace(f"{folder}/", "") for cycle in Crate(Path(folder)).cycles()]


def with_b(code: str) -> list[str]:
    """The cycles of a crate in which the folder `a` imports `b.rs`, which holds `code`."""
    root = "mod a; mod b; pub use a::{A, A as Alias};"
    folder = {"a/mod.rs": "mod one; pub use self::one::A;", "a/one.rs": "use crate::b::B; pub struct A;"}
    return cycles({"lib.rs": root, "b.rs": code, **folder})


class Layers(unittest.TestCase):
    def test_a_cycle_is_named_with_one_import_for_each_edge(self) -> None:
        for code in [
            "use crate::a::A;",
            "use super::a;",
            "use crate::{a::{self as folder, A}};",
            "use crate::a::*;",
            "use crate::Alias;",
            "fn f() { crate::A::new(); }",
            "mod inner { use super::super::a::A; }",
        ]:
            with self.subTest(code):
                [cycle] = with_b(code)
                self.assertIn("a/one.rs:1: crate::b::B", cycle)
                self.assertIn("b.rs:1: ", cycle)

    def test_comments_strings_and_other_crates_are_no_imports(self) -> None:
        for code in ["/// [`crate::A`]", 'const S: &str = "crate::A";', "use other::a::A;", "mod t { use super::a; }"]:
            with self.subTest(code):
                self.assertEqual(with_b(code), [])

    def test_sibling_folders_may_have_no_cycle_but_files_may(self) -> None:
        parent = {"lib.rs": "mod p;", "p/mod.rs": "mod x; mod y; use x::X;"}
        x, y = "use super::y::Y;", "use super::X;"
        self.assertEqual(len(cycles({**parent, "p/x/mod.rs": x, "p/y/mod.rs": y})), 1)
        self.assertEqual(cycles({**parent, "p/x.rs": x, "p/y.rs": y}), [])
