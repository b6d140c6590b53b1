// The blocks that the terminal and Markdown reports are made of. Whatever is added to those shows here too.

function block({ type, text, warning, header, rows, labels }) {
  if (type === "Heading") return html("h3", {}, text);
  if (type === "Paragraph") return html(warning ? "p.note" : "p", {}, text);
  if (type === "Table") return paged(rows, "row", (first) => table(header, first, labels));
  return html("pre", {}, text);
}

function tablesView() {
  const sections = part("tables");
  const chosen = sections.find(({ title }) => title === state().section) ?? sections[0];
  const links = sections.map(({ title }, place) => {
    const href = elsewhere({ view: "tables", section: title });
    return html("a", { id: `section-${place}`, href, "aria-current": title === chosen.title && "page" }, title);
  });
  const body = paged(chosen.blocks, "item", (first) => first.map(block));
  return html("div.tables", {}, html("nav", { "aria-label": "Sections" }, links), section(chosen.title, null, body));
}
