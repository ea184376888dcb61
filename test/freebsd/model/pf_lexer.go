//go:build linux

package model

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// keywords cannot be names unless they are quoted (lookup in sbin/pfctl/parse.y).
const keywords = unmodelledOptions + ` all altq anchor antispoof any binat binat-anchor block block-policy code debug dnpipe drop ether flags
	floating for from global hostid icmp-type icmp6-type if-bound in include inet inet6 keep label limit load log loginterface match max
	nat nat-anchor no no-route on optimization out pass port proto quick rdr rdr-anchor reassemble return return-icmp return-icmp6
	return-rst round-robin skip state state-policy static-port table tag tagged timeout to urpf-failed`

// lexeme follows yylex. Only letters, digits, ":" and "_" start a word, so "*" needs quotes.
var lexeme = regexp.MustCompile(`#.*|\\\n|\n|"[^"\n]*"|->|\$\w+|[\w:][^\s(){}<>!=/#,]*|\S`)

// token is a word, a sign or the end of a line.
type token struct {
	text   string
	quoted bool
	line   int
}

// syntaxError is what yyerror reports.
type syntaxError struct {
	line    int
	message string
}

func (e syntaxError) Error() string { return fmt.Sprintf("%d: %s", e.line, e.message) }

// scanner reads pf.conf. It and the parser above it stop at the first fault, by panicking with a stopped.
type scanner struct {
	tokens []token
	line   int
	macros map[string]string
}

type stopped struct{ error }

func lex(source string, line int) []token {
	var tokens []token
	for _, word := range lexeme.FindAllString(source, -1) {
		switch {
		case word[0] == '#' || word == "\\\n":
		case len(word) > 1 && word[0] == '"':
			tokens = append(tokens, token{word[1 : len(word)-1], true, line})
		default:
			tokens = append(tokens, token{word, false, line})
		}
		line += strings.Count(word, "\n")
	}
	return tokens
}

func (s *scanner) refuse(format string, args ...any) {
	panic(stopped{syntaxError{s.line, fmt.Sprintf(format, args...)}})
}

func (s *scanner) giveUp(what string) {
	panic(stopped{notModelled("%s, on line %d of a pf ruleset", what, s.line)})
}

// peek expands macros. At the end it returns the zero token.
func (s *scanner) peek() token {
	if len(s.tokens) == 0 {
		return token{}
	}
	next := s.tokens[0]
	s.line = next.line
	if name, macro := strings.CutPrefix(next.text, "$"); macro && !next.quoted {
		value, defined := s.macros[name]
		if !defined {
			s.refuse("macro '%s' not defined", name)
		}
		s.tokens = append(lex(strings.ReplaceAll(value, "$", "?"), next.line), s.tokens[1:]...)
		return s.peek()
	}
	return next
}

// take consumes and returns the next token if it is one of words.
func (s *scanner) take(words ...string) string {
	for _, word := range words {
		if next := s.peek(); next.text == word && !next.quoted {
			s.tokens = s.tokens[1:]
			return word
		}
	}
	return ""
}

func (s *scanner) took(word string) bool { return s.take(word) != "" }

func (s *scanner) expect(words ...string) string {
	word := s.take(words...)
	if word == "" {
		s.refuse("syntax error")
	}
	return word
}

// lacks gives up if the next token is one of words, which the grammar allows here.
func (s *scanner) lacks(words string) {
	if next := s.peek(); !next.quoted && hasWord(words, next.text) {
		s.giveUp("`" + next.text + "`")
	}
}

func (s *scanner) atNumber() bool {
	_, err := strconv.Atoi(s.peek().text)
	return err == nil && !s.peek().quoted
}

func (s *scanner) number() int {
	if !s.atNumber() {
		s.refuse("syntax error")
	}
	number, _ := strconv.Atoi(s.peek().text)
	s.tokens = s.tokens[1:]
	return number
}

var wordStart = regexp.MustCompile(`^[\w:]`)

// word is the grammar's STRING.
func (s *scanner) word() string {
	next := s.peek()
	if !next.quoted && (!wordStart.MatchString(next.text) || s.atNumber() || hasWord(keywords, next.text)) {
		s.refuse("syntax error")
	}
	s.tokens = s.tokens[1:]
	return next.text
}

// list reads one item, or several in braces with optional commas.
func list[T any](s *scanner, item func() T) []T {
	if !s.took("{") {
		return []T{item()}
	}
	var items []T
	for {
		for s.took("\n") {
		}
		if len(items) > 0 && s.took("}") {
			return items
		}
		if len(items) > 0 && s.took(",") {
			for s.took("\n") {
			}
		}
		items = append(items, item())
	}
}
