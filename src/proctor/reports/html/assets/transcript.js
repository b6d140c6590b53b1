// One attempt's conversation, with its tool calls and the journal's notes in their places.

function diff(text) {
  let inHunk = false;
  const kindOf = (line) => {
    if (line.startsWith("@@")) inHunk = true;
    else if (line.startsWith("diff ")) inHunk = false;
    if (!inHunk) return "file";
    return { "@": "hunk", "+": "added", "-": "removed" }[line[0]] ?? "same";
  };
  const lines = text.replace(/\n$/, "").split("\n");
  return html(
    "pre.diff",
    {},
    lines.map((line) => html(`span.${kindOf(line)}`, {}, `${line}\n`)),
  );
}

const output = (text) => (/^@@/m.test(text) ? diff(text) : html("pre", {}, text));

// Fenced code gets a fixed-width font. Every character stays, the fences too.
function prose(text) {
  const pieces = text.split(/(^```.*\n[^]*?^```$\n?)/m);
  return pieces.map((piece, place) => piece !== "" && html(place % 2 ? "pre" : "div.prose", {}, piece));
}

function said(pieces, id, drawText = prose) {
  return pieces.map(({ type, text }, place) => {
    if (type === "image") return html("img", { src: text, alt: "An image in the conversation" });
    if (type === "reasoning") return fold(`${id}-reasoning-${place}`, false, "Reasoning", prose(text));
    return drawText(text);
  });
}

function toolUse({ name, edits, arguments: given, result, failed }, id) {
  const gist = html("span.gist", {}, given.map(([, value]) => value.slice(0, 120)).join("  "));
  const title = [
    html("code", {}, name),
    gist,
    failed && badge("failed"),
    !result && html("span.badge", {}, "no result"),
  ];
  const answer = result && html(failed ? "div.result.refused" : "div.result", {}, said(result, id, output));
  const drawn = fold(id, edits || failed, title, terms(given.map(([key, value]) => [key, output(value)])), answer);
  return html("div.tool", {}, drawn);
}

function entry(item, id, main) {
  const aside = item.kind !== "note" && item.conversation !== main;
  const heading = (title, ...rest) =>
    html(
      "header",
      {},
      html("a", { id: `${id}-link`, href: amended({ at: id }) }, title),
      aside && html("span", {}, `conversation ${item.conversation + 1}`),
      rest,
    );
  const box = (kind, ...children) =>
    html(aside ? `li.${kind}.aside` : `li.${kind}`, { id, "aria-current": state().at === id && "true" }, children);
  if (item.kind === "note") return box("noted", heading(`Note: ${item.topic}`), terms(item.fields));
  if (item.kind === "message") {
    const body = said(item.parts, id);
    return box(
      "message",
      item.role === "system" ? fold(`${id}-all`, false, "System prompt", body) : [heading(item.role), body],
    );
  }
  const about = [item.step > 0 && `step ${item.step + 1}`, item.model, item.spend].filter(Boolean);
  return box(
    "turn",
    heading(`Turn ${item.turn}`, html("span", {}, about.join(" · "))),
    said(item.parts, id),
    item.problem && html("p.note", {}, item.problem),
    item.tools.map((use, place) => toolUse(use, `${id}-tool-${place}`)),
  );
}

function transcript(entries, id) {
  if (!entries.length) return html("p.empty", {}, "No model call went through Proctor.");
  // The first conversation may be only a request for a title, so the longest is the one that is not indented.
  const turns = Map.groupBy(
    entries.filter((item) => item.kind === "turn"),
    (turn) => turn.conversation,
  );
  const [main] = [...turns.keys()].sort((one, other) => turns.get(other).length - turns.get(one).length);
  return html(
    "ol.transcript",
    {},
    entries.map((item, place) => entry(item, `${id}-${place}`, main)),
  );
}
