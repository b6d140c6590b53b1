// Package config reads values from decoded JSON, where everything is an interface{}.
package config

import "fmt"

type Table map[string]any

type Named interface{ Name() string }

func Lookup(root any, path ...string) (any, error) {
	for _, key := range path {
		table, ok := root.(map[string]any)
		if !ok {
			return nil, fmt.Errorf("%s: not in a map[string]interface{}", key)
		}
		root = table[key]
	}
	return root, nil
}

func Merge(base, over map[string]any) map[string]any {
	merged := map[string]any{}
	for _, table := range []map[string]any{base, over} {
		for key, value := range table {
			merged[key] = Clone(value)
		}
	}
	return merged
}

func Clone(value any) any {
	switch v := value.(type) {
	case map[string]any:
		return Merge(v, nil)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = Clone(item)
		}
		return items
	}
	return value
}

func Describe(value any) string {
	if named, ok := value.(Named); ok {
		return named.Name()
	}
	return fmt.Sprint(value)
}
