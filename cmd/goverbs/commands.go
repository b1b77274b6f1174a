package main

// commands lists the toolbox in the order that help shows.
func commands() []command {
	return []command{
		versionCommand(),
	}
}
