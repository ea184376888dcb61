package jupyter

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"
)

const delimiter = "<IDS|MSG>"

// A Message is something that a kernel said about a request.
type Message struct {
	// Type is as the protocol names it: stream, execute_result, error and so on.
	Type string
	// Content is JSON that has not been checked. It is nil if the message was larger than MaxMessageBytes.
	Content []byte
	Size    int64

	parent string
}

type header struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Username string `json:"username"`
	Date     string `json:"date"`
	Version  string `json:"version"`
}

// A signer holds the key of a connection file.
type signer string

func (key signer) sign(parts [][]byte) []byte {
	mac := hmac.New(sha256.New, []byte(key))
	for _, part := range parts {
		mac.Write(part)
	}
	return hex.AppendEncode(nil, mac.Sum(nil))
}

func (key signer) pack(id, kind string, content any) [][]byte {
	// Strings and booleans always encode.
	head, _ := json.Marshal(header{id, kind, "coppice", "coppice", time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"), "5.3"})
	body, _ := json.Marshal(content)
	parts := [][]byte{head, []byte("{}"), []byte("{}"), body}
	return append([][]byte{[]byte(delimiter), key.sign(parts)}, parts...)
}

// unpack is false for what is malformed or not signed with the key.
func (key signer) unpack(frames [][]byte, size int64) (Message, bool) {
	at := slices.IndexFunc(frames, func(frame []byte) bool { return string(frame) == delimiter })
	if at < 0 || len(frames) < at+6 {
		return Message{}, false
	}
	signature, parts := frames[at+1], frames[at+2:at+6]
	var own, parent struct {
		ID   string `json:"msg_id"`
		Type string `json:"msg_type"`
	}
	if json.Unmarshal(parts[0], &own) != nil || json.Unmarshal(parts[1], &parent) != nil {
		return Message{}, false
	}
	m := Message{Type: own.Type, Content: parts[3], Size: size, parent: parent.ID}
	return m, m.Content == nil || hmac.Equal(signature, key.sign(parts))
}

func (m Message) isIdle() bool {
	var status struct {
		State string `json:"execution_state"`
	}
	return m.Type == "status" && json.Unmarshal(m.Content, &status) == nil && status.State == "idle"
}
