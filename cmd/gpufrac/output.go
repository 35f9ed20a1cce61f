package main

import (
	"fmt"

	"github.com/urfave/cli/v3"

	"gpufrac/cmd/internal/app"
)

func outputFlag() cli.Flag {
	flag := app.Text(app.Own, "output", "table", "table or json")
	flag.Aliases = []string{"o"}
	return flag
}

func wantsJSON(cmd *cli.Command) (bool, error) {
	format := cmd.String("output")
	if format != "table" && format != "json" {
		return false, fmt.Errorf("--output: %q is not table or json", format)
	}
	return format == "json", nil
}
