// Package tail holds a bounded number of log lines.
package tail

type Ring struct {
	lines      []string
	head, size int
}

func New(capacity int) *Ring {
	return &Ring{lines: make([]string, max(capacity, 1))}
}

func (r *Ring) TryPush(line string) bool {
	if r.size == len(r.lines) {
		return false
	}
	r.lines[(r.head+r.size)%len(r.lines)] = line
	r.size++
	return true
}

func (r *Ring) Push(line string) {
	if r.size == len(r.lines) {
		r.lines[r.head] = line
		r.head = (r.head + 1) % len(r.lines)
		return
	}
	r.lines[(r.head+r.size)%len(r.lines)] = line
	r.size++
}

func (r *Ring) Pop() (string, bool) {
	if r.size == 0 {
		return "", false
	}
	line := r.lines[r.head]
	r.head = (r.head + 1) % len(r.lines)
	r.size--
	return line, true
}
