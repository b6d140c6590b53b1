// One attempt's conversation, with its tool calls and the journal's notes in their places.

// A model's own replies are turns, and a tool's results stand under its call. These are the other messages.
const ROLES = { user: "User", assistant: "Assistant message in the next request", tool: "Tool result" };

// Fenced code gets a fixed-width font. Every character stays, the fences too.
function prose(text) {
  const pieces = text.split(/(^```.*\n[^]*?^```$\n?)/m);
  return pieces.map((piece, place) => piece !== "" && html(place % 2 ? "pre" : "div.prose", {}, piece));
}

function said(pieces, id, drawText = prose) {
  return pieces.map(({ type, text }, place) => {
    if (type === "image") return html("img", { src: text, alt: "An image in the conversation" });
    if (type === "text") return drawText(text);
    const size = count(text.length, "character");
    const title = type === "reasoning" ? "Reasoning" : `Reminders that the agent added (${size})`;
    return fold(`${id}-${type}-${place}`, false, title, html("blockquote", {}, prose(text)));
  });
}

const values = (pairs) => terms(pairs.map(([name, value]) => [name, output(value)]));

function toolUse({ name, edits, arguments: given, result, failed }, id) {
  const gist = html("span.gist", {}, given.map(([, value]) => value.slice(0, 120)).join("  "));
  const title = [
    html("code", {}, name),
    gist,
    failed && badge("failed"),
    !result && html("span.badge", {}, "no result"),
  ];
  const answer = result && html(failed ? "div.result.refused" : "div.result", {}, said(result, id, output));
  const drawn = fold(id, edits || failed, title, values(given), answer);
  return html("div.tool", {}, drawn);
}

// Each kind of entry gives its contents. `heading` makes a title that links to the entry.
const ENTRIES = {
  note: (item, id, heading) => [heading(item.title), item.text && html("p", {}, item.text), values(item.fields)],

  message(item, id, heading) {
    const body = said(item.parts, id);
    if (item.role === "system") return fold(`${id}-all`, false, "System prompt", body);
    return [heading(ROLES[item.role]), html("div.said", {}, body)];
  },

  turn(item, id, heading) {
    const about = [item.step > 0 && `step ${item.step + 1}`, item.author, item.model, item.spend].filter(Boolean);
    return [
      heading(
        `Turn ${item.turn}`,
        html("span", {}, about.join(" · ")),
        item.withheld && html("span.badge.handoff", {}, "withheld"),
      ),
      item.withheld && caption("The agent never got this reply. The teacher answered the same request instead."),
      said(item.parts, id),
      item.waiting && caption("Waiting for the model's reply."),
      item.problem && warning(item.problem),
      item.tools.map((use, place) => toolUse(use, `${id}-tool-${place}`)),
    ];
  },
};

function entry(item, id, main) {
  const aside = item.kind !== "note" && item.conversation !== main;
  const link = (title) => html("a", { id: `${id}-link`, href: amended({ at: id }) }, title);
  const conversation = aside && html("span", {}, `conversation ${item.conversation + 1}`);
  const heading = (title, ...rest) => html("header", {}, link(title), conversation, rest);
  const kind = item.kind === "note" ? "noted" : item.kind;
  const classes = [kind, aside && "aside", item.failed && "faulty", item.withheld && "withheld", item.author];
  return html("li", { id, class: classes.filter(Boolean).join(" ") }, ENTRIES[item.kind](item, id, heading));
}

function transcript(entries, id) {
  // The first conversation may be only a request for a title, so the longest is the one that is not indented.
  const turns = entries.filter((item) => item.kind === "turn");
  const conversations = [...Map.groupBy(turns, (turn) => turn.conversation)];
  const [[main] = []] = conversations.sort(([, one], [, other]) => other.length - one.length);
  const drawn = entries.map((item, place) => entry(item, `${id}-${place}`, main));
  return [!turns.length && nothing("No model call went through Proctor."), html("ol.transcript", {}, drawn)];
}

// Goes to the failed call after the entry that is outlined, and from the last one to the first.
function toNextFailure() {
  const stops = all("article > div > .transcript > :is(.faulty, [aria-current])");
  const after = stops.slice(stops.findIndex((stop) => stop.hasAttribute("aria-current")) + 1);
  replaceAddress({ at: [...after, ...stops].find((stop) => stop.matches(".faulty")).id });
  markEntry({ scroll: true });
}
