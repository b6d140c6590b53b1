"""Writing a task's prompt from the commit's message, without its links, and from what the hidden tests call."""

import re
from collections.abc import Iterator

from proctor.generate.history.candidates import Candidate, Patches, lines_in
from proctor.generate.history.interface import Interface

_REFERENCE = r"(?:[\w.-]+/[\w.-]+)?#\d+|\bGH-\d+|(?<=\s)![0-9]+\b"
_URL = r"<?(?:https?://|www\.)[^\s>)]+>?"
_POINTER = rf"(?:{_REFERENCE}|{_URL})"
_VERB = r"(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|refs?|references?|see(?: also)?|relate[sd]?(?: to)?|addresses|per)"
_REMOVED = [
    r"(?s:<!--.*?-->)",
    r"^[ \t]*[\w-]+-(?:by|to|id|url|on|with|session):.*$",
    r"^[ \t]*(?:cc|link|closes|fixes|resolves|refs?|issue|bug|ticket|pr):[ \t]*(?:\S+[ \t]*|[0-9a-f]{7,} .*)$",
    r"^\(cherry.picked from commit \w+\)$|^git-svn-id:.*$|^.*Generated with \[?Claude Code.*$",
    r"\A(?:Merge (?:pull request|(?:remote.tracking )?branch|tag|commit) |Merged? PR \d+:? ?$).*$",
    r"^See merge request .*$",
    r"^(?:# )?Conflicts:(?:\n#?\t.*)+|^[ \t]*[-*] \[[ xX]\].*$|^-{3,}$|^\[\w+\]:[ \t]+\S+$",
    r"\[(?:skip ci|ci skip)\]",
    rf"(?:\b{_VERB}:?[ \t]+)?(?:(?:issue|bug|pr)s?[ \t]+)?{_POINTER}(?:(?:,| and|, and)?[ \t]+{_POINTER})*",
    r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{40}\b",
    r"[ \t]+[(\[][ ,.]*[)\]]",
]
_EMPTY_WORD = re.compile(
    r"a|an|the|and|or|of|to|in|on|for|with|from|by|at|as|is|its?|this|that|some|more|also|again|now|all|up"
    r"|(bug|hot)?fix(e[sd]|ing|up)?|bugs?|issues?|problems?|errors?|feat(ure)?|chore|wip|tmp|oops|minor|small|misc"
    r"|add(s|ed)?|update[sd]?|change[sd]?|tweaks?|improve(ments)?|refactor|test(s|ing)?|various|stuff|things|code"
    r"|clean(up)?|lint|typo|work|review|comments|address|feedback|pr|merge|commit|patch"
)
_ENOUGH_WORDS = 3
_LONGEST_MESSAGE = 8000
_LEAST_LINE = 16


def message_of(candidate: Candidate) -> str:
    """Return the message of a commit, or those of a merge and its branch, without trailers, links and repeats."""
    commits = [candidate.commit, *(commit for commit in candidate.branch if len(commit.parents) == 1)]
    messages = [_cleaned(commit.message[:_LONGEST_MESSAGE]) for commit in commits]
    kept: list[str] = []
    for message in messages:
        if (informative_words(message) or not kept) and not any(message in other for other in kept):
            kept = [*(other for other in kept if other not in message), message]
    return "\n\n".join(filter(None, kept))


def informative_words(message: str) -> int:
    # Chinese and Japanese put no blank between words, which have about two characters.
    words = re.findall(r"[\u3040-\u9fff]{1,2}|[^\W\d][\w.-]*\w", message.lower())
    return sum(not _EMPTY_WORD.fullmatch(word) for word in set(words))


def is_thin(message: str) -> bool:
    return informative_words(message) < _ENOUGH_WORDS


def prompt_of(request: str, interface: Interface) -> str:
    return "\n\n".join(["Make this change in the repository.", request, *described(interface)]) + "\n"


def described(interface: Interface) -> Iterator[str]:
    if interface.definitions:
        yield "Tests will call these, which are new or take other arguments now:"
    for path, definitions in interface.definitions.items():
        lines = [
            f"- {_code(d.signature)}" + ("" if d.owner in d.signature else f", in {_code(d.owner)}")
            for d in definitions
        ]
        yield "\n".join([f"In {_code(path)}:", *lines]) if lines else f"The new file {_code(path)}."
    if interface.names:
        yield f"Tests use these new names: {', '.join(map(_code, interface.names))}."
    if interface.texts:
        yield "\n".join(["Tests expect these new texts:", *(f"- {_code(text)}" for text in interface.texts)])


def giveaway(text: str, patches: Patches, known: str) -> str | None:
    """Return the part of a text that reveals the fix, or None.

    That is a diff, an added line or a new name, unless the tests or `known` show it already.
    """
    if re.search(r"^(diff --git |@@ -\d)|```(diff|patch)", text, re.MULTILINE):
        return "a diff"
    added = lines_in(patches.source, "+")
    old = "\n".join(line for line in patches.source.decode(errors="replace").split("\n") if line[:1] in (" ", "-", "@"))
    public = "\n".join([known, patches.tests.decode(errors="replace"), old])
    squeezed_text, squeezed_public = _squeezed(text), _squeezed(public)
    for line in added:
        # An expression gives as much away as the statement around it.
        core = _squeezed(re.sub(r"^(return|if|elif|while|} else if|[\w. ]+ :?=) ", "", line).rstrip(":;{, "))
        is_code = not line.startswith(("#", "//", "*", "/*")) and re.search(r"[^\w\s.,'`\"-]| - ", line)
        whole = _squeezed(line.rstrip(":;{, "))
        for part, least in ((whole, _LEAST_LINE // 2), (core, _LEAST_LINE)):
            if is_code and len(part) >= least and part in squeezed_text and part not in squeezed_public:
                return line
    defined = re.findall(r"\b(?:def|class|func|function) (\w*(?:_|[a-z][A-Z])\w*)", "\n".join(added))
    return next((name for name in defined if re.search(rf"\b{name}\b", text) and name not in public), None)


def _cleaned(message: str) -> str:
    text = re.sub(r"!?\[([^\]\n]*)\]\((?:https?://|#)[^)\s]*\)", r"\1", message.replace("\r\n", "\n"))
    for pattern in _REMOVED:
        text = re.sub(pattern, "", text, flags=re.MULTILINE | re.IGNORECASE)
    lines = (line.rstrip(" \t,") if line.endswith(", ") else line.rstrip() for line in text.split("\n"))
    text = "\n".join(line if line.strip(" \t.,:*-") else "" for line in lines)
    return re.sub(r"\n{3,}", "\n\n", text).strip().lstrip(":,- ")


def _code(text: str) -> str:
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("'", '"')
