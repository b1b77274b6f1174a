package toolbox

// commands lists the toolbox in the order that help shows.
func commands() []command {
	return []command{
		devicesCommand(),
		doctorCommand(),
		linkCommand(),
		countersCommand(),
		pingpongCommand(),
		rpingCommand(),
		catCommand(),
		benchCommand(),
		versionCommand(),
	}
}
