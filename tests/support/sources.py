"""Small projects to generate tasks from, with a site for every mutation that their language allows."""

import json

_PYTHON = '''\
def tally_N(items, limit, seen):
    """Keeps a < b and -1 == x, in well-known words."""
    total = N  # a <= b or not c
    label = "run-N"
    pattern = re.compile(r"[a-z]+N")
    if not items:
        return None
    for item in items:
        if item.size < limit and item.rank == N:
            total += weigh(item, limit)
        else:
            total = total * 2 + items[0]
        seen.strict = True
    match label:
        case "aN" | "bN":
            seen.add(pattern)
    seen.last = N
    seen.close(N)
    return total

'''
_JAVASCRIPT = """\
export function tally_N(items, limit, seen) {
  let total = N; // a <= b || !c
  const label = seen?.name ?? "run-N";
  const pattern = /[a-z]+N/;
  if (!items) {
    return null;
  }
  for (const item of items) {
    if (item.size < limit && item.rank === N) {
      total += weigh(item, limit);
    } else {
      total = total * 2 + items[0];
    }
    seen.strict = true;
  }
  switch (label) {
    case "aN":
    case "bN":
      seen.add(pattern);
  }
  seen.close(N);
  return total;
}

"""
_GO = """\
func tally_N(items []Item, limit int, seen *Seen) int {
	total := N // a <= b || !c
	label := "run-N"
	pattern := regexp.MustCompile(`[a-z]+N`)
	if !seen.open {
		return N
	}
	for _, item := range items {
		if item.size < limit && item.rank == N {
			total += weigh(item, limit)
		} else {
			total = total*2 + items[0].size
		}
		seen.strict = true
	}
	switch label {
	case "aN", "bN":
		seen.add(pattern)
	}
	seen.close(N)
	return total
}

"""
_RUST = """\
#[doc = "well-known"]
fn tally_N(items: &[Item], limit: i32, seen: &mut Seen) -> i32 {
    let mut total = N; // a <= b || !c
    let label = "run-N";
    let pattern = Regex::new(r"[a-z]+N");
    if !seen.open {
        return N;
    }
    for item in items {
        if item.size < limit && item.rank == N {
            total += weigh(item, limit);
        } else {
            total = total * 2 + items[0].size;
        }
        seen.strict = true;
    }
    match label {
        "aN" | "bN" => seen.add(pattern),
    }
    seen.close(N);
    total
}

"""
_SAMPLES = {
    "py": ("import re\nfrom scales import weigh, zero\n\n", _PYTHON),
    "js": ('"use strict";\nimport { weigh, zero } from "./scales";\n\n', _JAVASCRIPT),
    "ts": ('type Size = number;\nimport { weigh, zero } from "./scales";\n\n', _JAVASCRIPT),
    "go": ('package tally\n\nimport "regexp"\n\n', _GO),
    "rs": ("use regex::Regex;\nuse scales::{weigh, zero};\n\n", _RUST),
}


def sample(suffix, functions=2):
    header, function = _SAMPLES[suffix]
    numbered = (function.replace("None", "@").replace("N", str(n + 3)).replace("@", "None") for n in range(functions))
    return header + "".join(numbered)


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read_files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tasks_in(suite):
    """Each task's folder, prompt and metadata."""
    folders = sorted(path for path in suite.iterdir() if path.is_dir())
    return [(f, (f / "prompt.md").read_text(), json.loads((f / "metadata.json").read_text())) for f in folders]
