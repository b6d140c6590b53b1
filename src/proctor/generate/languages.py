"""The tree-sitter node types that mutations look for in each language, as lists separated by spaces."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Language:
    name: str
    grammar: str
    """The module and the function that return its tree-sitter grammar."""
    functions: str
    blocks: str
    """Nodes whose children are statements."""
    assignments: str
    strings: str
    steps: str
    """Nodes that hold `++` or `+=`."""
    conditions: str
    """Loops, branches and indexes: where a limit can be off by one."""
    integers: str
    imports: str = ""
    """Lists of imported names."""
    alternatives: str = ""
    """Lists of the labels of one case."""
    declarations: str = ""
    """Statements that cannot be repeated, besides functions."""
    binary: str = "binary_expression"
    negations: str = "unary_expression"
    calls: str = "call_expression"
    ifs: str = "if_statement"
    prose: str = "comment"
    regex_calls: bytes = b""
    """Matches the functions whose first argument is a pattern."""
    booleans: tuple[bytes, bytes] = (b"true", b"false")
    logical: tuple[bytes, bytes] = (b"&&", b"||")
    nullish: bool = False
    always: tuple[bytes, bytes] = (b"if true {", b"}")
    """The lines around a block that always runs."""


PYTHON = Language(
    name="python",
    grammar="tree_sitter_python.language",
    functions="function_definition",
    blocks="block",
    assignments="assignment augmented_assignment",
    strings="string",
    steps="augmented_assignment",
    conditions="if_statement elif_clause while_statement for_statement subscript",
    integers="integer",
    imports="import_from_statement",
    alternatives="union_pattern",
    declarations="class_definition decorated_definition",
    binary="comparison_operator boolean_operator binary_operator",
    negations="not_operator",
    calls="call",
    regex_calls=rb"re\.(compile|match|fullmatch|search|sub|split|findall|finditer)",
    booleans=(b"True", b"False"),
    logical=(b"and", b"or"),
    always=(b"if True:", b""),
)
_JAVASCRIPT = Language(
    name="javascript",
    grammar="tree_sitter_javascript.language",
    functions="function_declaration generator_function_declaration function_expression "
    "arrow_function method_definition",
    blocks="statement_block",
    assignments="lexical_declaration variable_declaration assignment_expression augmented_assignment_expression",
    strings="string template_string",
    steps="update_expression augmented_assignment_expression",
    conditions="if_statement while_statement for_statement subscript_expression",
    integers="number",
    imports="named_imports",
    declarations="lexical_declaration variable_declaration class_declaration interface_declaration "
    "type_alias_declaration enum_declaration export_statement",
    nullish=True,
    always=(b"if (true) {", b"}"),
)
_TYPESCRIPT = replace(_JAVASCRIPT, name="typescript", grammar="tree_sitter_typescript.language_typescript")
_GO = Language(
    name="go",
    grammar="tree_sitter_go.language",
    functions="function_declaration method_declaration func_literal",
    blocks="block statement_list",
    assignments="short_var_declaration var_declaration assignment_statement",
    strings="interpreted_string_literal raw_string_literal",
    steps="inc_statement dec_statement assignment_statement",
    conditions="if_statement for_statement index_expression slice_expression",
    integers="int_literal",
    alternatives="expression_case",
    declarations="short_var_declaration var_declaration const_declaration type_declaration labeled_statement",
    regex_calls=rb"regexp\.(Must)?Compile",
)
_RUST = Language(
    name="rust",
    grammar="tree_sitter_rust.language",
    functions="function_item",
    blocks="block",
    assignments="let_declaration assignment_expression compound_assignment_expr",
    strings="string_literal raw_string_literal",
    steps="compound_assignment_expr",
    conditions="if_expression while_expression for_expression index_expression",
    integers="integer_literal",
    imports="use_list",
    alternatives="or_pattern",
    declarations="let_declaration const_item static_item struct_item enum_item impl_item use_declaration",
    ifs="if_expression",
    # Attributes can hold documentation.
    prose="line_comment block_comment attribute_item inner_attribute_item",
    regex_calls=rb"(\w+::)*Regex::new",
)
BY_SUFFIX = {
    ".py": PYTHON,
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), _JAVASCRIPT),
    **dict.fromkeys((".ts", ".mts", ".cts"), _TYPESCRIPT),
    ".tsx": replace(_TYPESCRIPT, grammar="tree_sitter_typescript.language_tsx"),
    ".go": _GO,
    ".rs": _RUST,
}
