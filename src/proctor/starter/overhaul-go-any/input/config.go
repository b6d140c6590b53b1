// Package config reads values from decoded JSON, where everything is an interface{}.
package config

import "fmt"

type Table map[string]interface{}

type Named interface{ Name() string }

func Lookup(root interface{}, path ...string) (interface{}, error) {
	for _, key := range path {
		table, ok := root.(map[string]interface{})
		if !ok {
			return nil, fmt.Errorf("%s: not in a map[string]interface{}", key)
		}
		root = table[key]
	}
	return root, nil
}

func Merge(base, over map[string]interface{}) map[string]interface{} {
	merged := map[string]interface{}{}
	for _, table := range []map[string]interface{}{base, over} {
		for key, value := range table {
			merged[key] = Clone(value)
		}
	}
	return merged
}

func Clone(value interface{}) interface{} {
	switch v := value.(type) {
	case map[string]interface{}:
		return Merge(v, nil)
	case []interface{}:
		items := make([]interface{}, len(v))
		for i, item := range v {
			items[i] = Clone(item)
		}
		return items
	}
	return value
}

func Describe(value interface{}) string {
	if named, ok := value.(Named); ok {
		return named.Name()
	}
	return fmt.Sprint(value)
}
