.venv/bin/proctor install prettier
