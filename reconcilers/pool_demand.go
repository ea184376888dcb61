package reconcilers

import "time"

// A pool with a range holds as many as were asked for in the busiest spell of the last two minutes.
const (
	demandSpell  = 5 * time.Second
	demandSpells = 24
)

// demand counts the creates of each recent spell.
type demand [demandSpells]struct {
	spell   int64
	creates int
}

func spellAt(moment time.Time) int64 { return moment.UnixNano() / int64(demandSpell) }

func (d *demand) note(now time.Time) {
	spell := spellAt(now)
	count := &d[spell%demandSpells]
	if count.spell != spell {
		count.spell, count.creates = spell, 0
	}
	count.creates++
}

func (d *demand) peak(now time.Time) (most int) {
	for _, count := range d {
		if age := spellAt(now) - count.spell; age >= 0 && age < demandSpells {
			most = max(most, count.creates)
		}
	}
	return most
}
