// Diffs, with their changed lines coloured and the white space in those made visible.

const LINE_KINDS = { "@": "hunk", "+": "added", "-": "removed" };
// Blanks at the end of a line, tabs, and characters that look like a space or like nothing.
const HARD_TO_SEE = /((?<![ ])[ ]+$|[\t\u00a0\u00ad\u2000-\u200f\u202f\u2060\u3000\ufeff])/;

// A removed line may also start with "--- ", but only a file's header has "+++ " and "@@" right after it.
function startsFile(lines, place) {
  const startWith = (...signs) => signs.every((sign, ahead) => lines[place + ahead]?.startsWith(sign));
  return startWith("diff ") || startWith("*** ") || startWith("--- ", "+++ ", "@@");
}

function blank(text) {
  if (text[0] === " ") return html("span.blank", { title: `${count(text.length, "space")} at the end` }, text);
  if (text === "\t") return html("span.tab", { title: "A tab" }, text);
  const code = text.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  return html("span.blank.unusual", { title: `U+${code}` }, text);
}

const withBlanks = (line) => line.split(HARD_TO_SEE).map((piece, place) => (place % 2 ? blank(piece) : piece));

function diff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  let inHunk = false;
  const drawn = lines.map((line, place) => {
    // The patches of Codex have no "@@" before the lines of a new file.
    if (line.startsWith("@@") || lines[place - 1]?.startsWith("*** ")) inHunk = true;
    if (startsFile(lines, place)) inHunk = false;
    const kind = inHunk ? (LINE_KINDS[line[0]] ?? "same") : "file";
    return html(`span.${kind}`, {}, kind === "added" || kind === "removed" ? withBlanks(line) : line, "\n");
  });
  return html("pre.diff", {}, drawn);
}

const output = (text) => (/^(@@|\*\*\* Begin Patch)/m.test(text) ? diff(text) : html("pre", {}, text));
