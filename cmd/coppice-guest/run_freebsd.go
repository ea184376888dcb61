package main

import (
	"os"

	"coppice.dev/coppice/internal/guest"
	"coppice.dev/coppice/internal/jail"
)

func run() error {
	if len(os.Args) == 2 && os.Args[1] == guest.WorkerArgument {
		return guest.Work(jail.Capsicum{})
	}
	listener, jobs, err := jail.Enter()
	if err != nil {
		return err
	}
	return guest.ServeWithWorker(listener, jobs, jail.Capsicum{})
}
