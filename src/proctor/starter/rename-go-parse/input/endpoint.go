package endpoint

import (
	"fmt"
	"net/url"
)

type Endpoint struct {
	Scheme, Host string
}

func Parse(text string) (Endpoint, error) {
	// url.Parse accepts text with no host, so that needs its own check.
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return Endpoint{}, fmt.Errorf("Parse: %q is not an address", text)
	}
	return Endpoint{u.Scheme, u.Host}, nil
}
