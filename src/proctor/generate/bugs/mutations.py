"""The list of mutations, each with the sentence that describes it in a prompt."""

from typing import NamedTuple

from proctor.generate.bugs import statements, tokens
from proctor.generate.bugs.sites import Finder


class Mutation(NamedTuple):
    name: str
    category: str
    find: Finder
    fault: str
    """What was done to the file. It claims no effect, as some mutations leave the behaviour as it was."""


MISSPELLING = Mutation("identifier-multi-edit", "identifier", tokens.misspellings, "A name was misspelt")
MUTATIONS = (
    Mutation("swap-comparison", "operator", tokens.comparisons, "A comparison gained or lost its `=`"),
    Mutation("flip-boolean", "literal", tokens.booleans, "A boolean literal was flipped"),
    Mutation("swap-adjacent-lines", "structural", statements.adjacent_lines, "Two neighbouring lines were swapped"),
    MISSPELLING,
    Mutation("swap-call-args", "call", tokens.call_arguments, "The two arguments of a call were swapped"),
    Mutation("swap-equality", "operator", tokens.equalities, "A test of equality was inverted"),
    Mutation("swap-if-else", "structural", statements.branches, "The branches of an `if` and its `else` were swapped"),
    Mutation("off-by-one", "literal", tokens.limits, "A number or a bound was put off by one"),
    Mutation("swap-logical", "operator", tokens.logicals, "A logical AND became an OR, or the reverse"),
    Mutation("remove-early-return", "structural", statements.early_returns, "A guard that returns early was deleted"),
    Mutation("remove-negation", "operator", tokens.negations, "A negation was deleted"),
    Mutation("duplicate-line-flip", "duplicate", tokens.repeated_lines, "One copy of a repeated line was altered"),
    Mutation("swap-increment-decrement", "operator", tokens.steps, "An operator that adds or subtracts was reversed"),
    Mutation("delete-statement", "structural", statements.assignments, "A declaration or assignment was deleted"),
    Mutation("swap-arithmetic", "operator", tokens.arithmetic, "One of `+`, `-`, `*` and `/` became its opposite"),
    Mutation("swap-nullish", "operator", tokens.nullish, "A `??` became `||`, or the reverse"),
    Mutation("remove-optional-chain", "access", tokens.optional_chains, "A `?.` lost its `?`"),
    Mutation("swap-regex-quantifier", "regex", tokens.quantifiers, "A regex's `+` became `*`, or the reverse"),
    Mutation("unicode-hyphen", "unicode", tokens.hyphens, "A hyphen in a string became an en dash (U+2013)"),
    Mutation("swap-named-imports", "import", tokens.imported_names, "Two names in an import were swapped"),
    Mutation("wrap-redundant-if", "structural", statements.wrappable_blocks, "Code was put in an always-true `if`"),
    Mutation("swap-sibling-blocks", "structural", statements.sibling_blocks, "Two successive statements were swapped"),
    Mutation("duplicate-block", "structural", statements.repeatable_blocks, "A statement was pasted in twice"),
    Mutation("move-distant-block", "structural", statements.movable_blocks, "A statement was moved down"),
    Mutation("remove-case-label", "structural", statements.case_labels, "One of the labels of a case was deleted"),
    Mutation("composite-multi-edit", "multi", tokens.several, "Several operators, literals or arguments were altered"),
)
