package agentapi

// InterpreterPath answers GET with 204 if the sandbox has a Jupyter kernel, and otherwise with 404, as an older agent does.
// Beneath it are the paths of E2B's code interpreter.
const InterpreterPath = Prefix + "interpreter"
