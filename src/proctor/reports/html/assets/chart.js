// Pass rate against what a trial takes, with each variant's interval.

const [LABEL_LINE, LABEL_GAP] = [14, 5];
// Labels have a fixed-width font, so that their length says how much room they need.
const LABEL_CHARACTER = 7.5;
const AXES = {
  cost: { noun: "cost", tick: (value) => `$${value}` },
  input: { noun: "input tokens", tick: (value) => value.toLocaleString("en") },
  output: { noun: "output tokens", tick: (value) => value.toLocaleString("en") },
  time: { noun: "time", tick: (value) => `${value}s` },
};

// Cost, unless it would leave variants out or show nothing but zeros.
function chosenAxis() {
  const rated = run.variants.filter((variant) => variant.rate != null);
  const telling = (axis) => rated.every((v) => v[axis].value != null) && rated.some((v) => v[axis].value > 0);
  return Object.hasOwn(AXES, state().x) ? state().x : (Object.keys(AXES).find(telling) ?? "cost");
}

function ticksTo(greatest, most) {
  const power = 10 ** Math.floor(Math.log10(greatest / most));
  const step = [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((size) => size * most >= greatest);
  return Array.from({ length: Math.ceil(greatest / step) + 1 }, (_, place) => Number((place * step).toPrecision(6)));
}

// A long name takes several lines, as a shortened one could be taken for another.
function wrapped(name, room) {
  return name.match(new RegExp(`.{1,${room}}$|.{${Math.floor(room / 2)},${room - 1}}[-_/+, ]|.{${room}}`, "gsu"));
}

// Labels stand in a column beside the plot, in their points' order, so that close variants stay readable.
function labelHeights(wanted, sizes, bottom) {
  const heights = [];
  wanted.forEach((height, place) => heights.push(place ? Math.max(height, heights.at(-1) + sizes[place - 1]) : height));
  const needed = (place) => sizes.slice(place).reduce((sum, size) => sum + size);
  return heights.map((height, place) => Math.min(height, bottom + LABEL_LINE + LABEL_GAP - needed(place)));
}

function plot(variants, axis) {
  const narrow = innerWidth < 600;
  const [width, left, top] = [narrow ? 380 : 560, 46, 12];
  const room = Math.min(Math.max(2, ...variants.map((variant) => variant.name.length)), narrow ? 14 : 24);
  const names = variants.map((variant) => wrapped(variant.name, room));
  const sizes = names.map((lines) => lines.length * LABEL_LINE + LABEL_GAP);
  const allSizes = sizes.reduce((sum, size) => sum + size);
  const [right, bottom] = [width - 20 - room * LABEL_CHARACTER, top + Math.max(250, allSizes)];
  const ticks = ticksTo(Math.max(...variants.map((variant) => variant[axis].value)) * 1.05 || 1, narrow ? 3 : 5);
  const x = (value) => left + (value / ticks.at(-1)) * (right - left);
  const y = (rate) => bottom - rate * (bottom - top);
  const pointHeights = variants.map((variant) => y(variant.rate));
  const heights = labelHeights(pointHeights, sizes, bottom);
  const levels = [0, 0.25, 0.5, 0.75, 1].map((rate) => [
    svg("path", { class: "rule", d: `M${left} ${y(rate)}H${right}` }),
    svg("text", { x: left - 8, y: y(rate) + 4, "text-anchor": "end" }, percent(rate)),
  ]);
  const below = (at, down, text) => svg("text", { x: at, y: bottom + down, "text-anchor": "middle" }, text);
  const points = variants.map((variant, place) => {
    const [at, level, [low, high]] = [x(variant[axis].value), y(variant.rate), variant.interval.map(y)];
    const name = names[place].map((line, number) => svg("tspan", { x: right + 14, dy: number && LABEL_LINE }, line));
    return svg(
      "a",
      { class: "point", href: listAddress({ variant: variant.name }), style: { color: variant.colour } },
      svg("title", {}, `${variant.name}: ${variant.rateText} (${variant.intervalText}), ${variant[axis].text}`),
      svg("path", { class: "leader", d: `M${at} ${level}H${right}L${right + 10} ${heights[place]}` }),
      svg("path", { d: `M${at} ${low}V${high}m-4 0h8M${at - 4} ${low}h8` }),
      svg("circle", { cx: at, cy: level, r: 6 }),
      svg("text", { y: heights[place] + 4 }, name),
    );
  });
  const frame = { class: "chart", viewBox: `0 0 ${width} ${bottom + 44}`, "aria-label": `Pass rate against ${axis}` };
  const scale = ticks.map((tick) => below(x(tick), 18, AXES[axis].tick(tick)));
  return svg("svg", frame, levels, scale, below((left + right) / 2, 38, `Mean ${AXES[axis].noun} of a trial`), points);
}

function chart() {
  const axis = chosenAxis();
  const known = (variant) => variant.rate != null && variant[axis].value != null;
  const drawn = run.variants.filter(known).sort((one, other) => other.rate - one.rate);
  const missing = run.variants.filter((variant) => !known(variant)).map((variant) => variant.name);
  const switches = Object.keys(AXES).map((name) =>
    html(
      "button",
      { id: `axis-${name}`, "aria-pressed": `${name === axis}`, onclick: () => adjust({ x: name }) },
      name,
    ),
  );
  return section(
    [`Pass rate against ${AXES[axis].noun}`, html("span.switches", {}, switches)],
    `Bars are 95% intervals, with the task as the unit.${run.variants.some((v) => v.simulated) ? " Simulated." : ""}`,
    drawn.length > 0 && plot(drawn, axis),
    missing.length > 0 && caption(`Not drawn, as pass rate or ${axis} is unknown: ${missing.join(", ")}.`),
  );
}
