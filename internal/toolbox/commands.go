package toolbox

// commands lists the toolbox in the order that help shows.
func commands() []command {
	return []command{
		linkCommand(),
		countersCommand(),
		rpingCommand(),
		catCommand(),
		versionCommand(),
	}
}
