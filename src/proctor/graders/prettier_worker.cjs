// One JSON request per line in, one JSON answer per line out: the formatted text, or null if no parser takes it.
// A request to `parse` is answered with the text less its comments, or with the parser's complaint.
const readline = require("node:readline");
const prettier = require(process.argv[2]);

const style = {
  printWidth: 100,
  tabWidth: 2,
  useTabs: false,
  semi: true,
  singleQuote: true,
  quoteProps: "as-needed",
  trailingComma: "all",
  bracketSpacing: true,
  arrowParens: "always",
  endOfLine: "lf",
  proseWrap: "preserve",
};

async function format({ parsers, text }) {
  for (const parser of parsers) {
    try {
      return await prettier.format(text, { ...style, parser });
    } catch {
      continue;
    }
  }
  return null;
}

async function parse({ parsers, text }) {
  let error;
  for (const parser of parsers) {
    try {
      const { ast } = await prettier.__debug.parse(text, { parser });
      const spans = (ast.comments ?? []).map((comment) => comment.range ?? [comment.start, comment.end]);
      const edges = [0, ...spans.sort((a, b) => a[0] - b[0]).flat(), text.length];
      return { code: edges.flatMap((edge, at) => (at % 2 ? [] : text.slice(edge, edges[at + 1]))).join("") };
    } catch (thrown) {
      error ??= String(thrown.message).split("\n")[0];
    }
  }
  return { error };
}

(async () => {
  // A broken install must end this process, and not pass for a file that does not parse.
  await prettier.format("{}", { parser: "json" });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    process.stdout.write(JSON.stringify(await (request.parse ? parse : format)(request)) + "\n");
  }
})();
