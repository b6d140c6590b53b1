// The blocks that the terminal and Markdown reports are made of. Whatever is added to those shows here too.

// A cell or a heading is text, or a link to the trials that match some filters.
function label(content) {
  if (typeof content === "string") return content;
  const { task, variant, repeat } = content.filters;
  const trial = run.byId.get(trialId(task, variant, repeat));
  return html("a.link", { href: trial ? trialAddress(trial) : listAddress(content.filters) }, content.text);
}

function block({ type, text, warning: isWarning, header, rows, labels }) {
  if (type === "Paragraph") return isWarning ? warning(text) : html("p", {}, text);
  if (type === "Verbatim") return output(text);
  const labelled = (some) => some.map((row) => row.map(label));
  return paged(rows, "row", (first) => table(header, labelled(first), labels));
}

// A section on the front page, where its entries are folded.
function frontSection({ title, blocks, entries }, place) {
  const folded = entries.map((entry, number) =>
    fold(`entry-${place}-${number}`, false, label(entry.title), entry.blocks.map(block)),
  );
  return section(title, null, blocks.map(block), folded);
}

function tablesView() {
  const sections = part("tables") ?? [];
  const chosen = sections.find(({ title }) => title === state().section) ?? sections[0];
  if (!chosen) return nothing("There are no tables.");
  const links = sections.map(({ title }, place) => {
    const href = elsewhere({ view: "tables", section: title });
    return html("a", { id: `section-${place}`, href, "aria-current": title === chosen.title && "page" }, title);
  });
  const entry = ({ title, blocks }) => [html("h3", {}, label(title)), blocks.map(block)];
  // In a run's report, each entry is about one trial.
  const entries = chosen.entries.length > 0 && paged(chosen.entries, "trial", (first) => first.map(entry));
  const body = section(chosen.title, null, chosen.blocks.map(block), entries);
  return html("div.tables", {}, html("nav", { "aria-label": "Sections" }, links), body);
}
