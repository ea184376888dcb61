package jail

import "slices"

const firstListLength = 16

// descendants lists a reaper's processes. The kernel gives no count, and fills what it can.
func descendants(k kernel, reaper int) ([]reaperPid, error) {
	for length := firstListLength; ; length *= 8 {
		list := make([]reaperPid, length)
		if err := k.reapPids(reaper, &reaperPids{count: uint32(length), pids: &list[0]}); err != nil {
			return nil, err
		}
		if end := slices.IndexFunc(list, func(p reaperPid) bool { return p.flags&pidValid == 0 }); end >= 0 {
			return list[:end], nil
		}
	}
}

// subtreeSizes counts the processes in each of a reaper's subtrees, those
// beneath nested reapers such as timeout(1) too. Zombies count, as they do for rctl.
func subtreeSizes(k kernel, reaper int) (map[int32]int, error) {
	pending, err := descendants(k, reaper)
	sizes, seen := map[int32]int{}, map[int32]bool{}
	for _, p := range pending {
		seen[p.pid] = true
	}
	for ; len(pending) > 0; pending = pending[1:] {
		p := pending[0]
		sizes[p.subtree]++
		if p.flags&pidReaper == 0 {
			continue
		}
		// It may have exited since, or resigned, and then the list is one that was seen.
		nested, _ := descendants(k, int(p.pid))
		for _, child := range nested {
			if !seen[child.pid] {
				seen[child.pid], child.subtree = true, p.subtree
				pending = append(pending, child)
			}
		}
	}
	return sizes, err
}
