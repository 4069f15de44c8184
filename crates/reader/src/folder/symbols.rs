//! The names that a source file defines at its top level.

use std::collections::HashSet;
use std::path::Path;

use tree_sitter::{Node, Parser};

/// Nodes that define a name. The grammars use different words, or mean the same by one.
const DEFINITIONS: &[&str] = &[
    // Rust.
    "const_item",
    "enum_item",
    "function_item",
    "macro_definition",
    "mod_item",
    "static_item",
    "struct_item",
    "trait_item",
    "type_item",
    "union_item",
    // Python, and a function in C.
    "assignment",
    "class_definition",
    "function_definition",
    // JavaScript, TypeScript and Java.
    "abstract_class_declaration",
    "annotation_type_declaration",
    "class_declaration",
    "enum_declaration",
    "function_declaration",
    "function_signature",
    "generator_function_declaration",
    "interface_declaration",
    "internal_module",
    "record_declaration",
    "type_alias_declaration",
    "variable_declarator",
    // Go.
    "const_spec",
    "method_declaration",
    "type_alias",
    "type_spec",
    "var_spec",
    // C.
    "declaration",
    "enum_specifier",
    "preproc_function_def",
    "struct_specifier",
    "type_definition",
    "union_specifier",
];

/// Nodes whose children are still at the top level.
const WRAPPERS: &[&str] = &[
    "ambient_declaration",
    "const_declaration",
    "declaration_list",
    "decorated_definition",
    "ERROR",
    "export_statement",
    "expression_statement",
    "lexical_declaration",
    "linkage_specification",
    "preproc_elif",
    "preproc_else",
    "preproc_if",
    "preproc_ifdef",
    "type_declaration",
    "var_declaration",
    "var_spec_list",
    "variable_declaration",
];

#[derive(Clone, Copy)]
pub(super) struct Language(fn() -> tree_sitter::Language);

impl Language {
    pub(super) fn of(path: &Path) -> Option<Self> {
        Some(Self(match path.extension()?.to_str()? {
            "rs" => || tree_sitter_rust::LANGUAGE.into(),
            "py" | "pyi" => || tree_sitter_python::LANGUAGE.into(),
            "js" | "jsx" | "mjs" | "cjs" => || tree_sitter_javascript::LANGUAGE.into(),
            "ts" | "mts" | "cts" => || tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(),
            "tsx" => || tree_sitter_typescript::LANGUAGE_TSX.into(),
            "go" => || tree_sitter_go::LANGUAGE.into(),
            "java" => || tree_sitter_java::LANGUAGE.into(),
            "c" | "h" => || tree_sitter_c::LANGUAGE.into(),
            _ => return None,
        }))
    }

    /// In the order of the file, each once.
    pub(super) fn symbols(self, parser: &mut Parser, text: &str) -> Vec<String> {
        let tree = parser.set_language(&self.0()).ok().and_then(|()| parser.parse(text, None));
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let mut waiting =
            Vec::from_iter(tree.as_ref().map(|it| it.root_node()).into_iter().flat_map(children));
        while let Some(node) = waiting.pop() {
            if WRAPPERS.contains(&node.kind()) {
                waiting.extend(children(node));
            } else if DEFINITIONS.contains(&node.kind()) {
                let name = name(node).and_then(|it| text.get(it.byte_range()));
                found.extend(name.filter(|it| seen.insert(*it)).map(str::to_owned));
            }
        }
        found
    }
}

/// The last comes first.
fn children(node: Node<'_>) -> Vec<Node<'_>> {
    let mut children: Vec<_> = node.named_children(&mut node.walk()).collect();
    children.reverse();
    children
}

fn name(mut node: Node<'_>) -> Option<Node<'_>> {
    // C wraps a name in what it points to and returns.
    while !node.kind().ends_with("identifier") {
        let inner =
            ["name", "declarator", "left"].iter().find_map(|it| node.child_by_field_name(it));
        let is_bracketed = node.kind() == "parenthesized_declarator";
        node = inner.or_else(|| node.named_child(0).filter(|_| is_bracketed))?;
    }
    Some(node)
}
