.venv/bin/proctor agents install claude-code codex gemini-cli pi &
background+=($!)
