package endpoint

import "strings"

type List []Endpoint

func (l *List) Parse(text string) error {
	for _, field := range strings.Fields(text) {
		e, err := ParseEndpoint(field)
		if err != nil {
			return err
		}
		*l = append(*l, e)
	}
	return nil
}

func ParseList(text string) (List, error) {
	var l List
	err := l.Parse(text)
	return l, err
}
