//go:build !unix

package main

import "os"

func mayRead(*os.File) bool { return false }
