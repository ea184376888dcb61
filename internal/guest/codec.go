package guest

import (
	"encoding/base64"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"coppice.dev/coppice/internal/envd/process"
)

// jsonCodec is Connect's JSON codec with a short cut for a command's output,
// which protojson would copy three times and scan for characters to escape.
type jsonCodec struct{}

func (jsonCodec) Name() string { return "json" }

func (c jsonCodec) Marshal(value any) ([]byte, error) { return c.MarshalAppend(nil, value) }

func (jsonCodec) MarshalAppend(to []byte, value any) ([]byte, error) {
	if response, ok := value.(interface{ GetEvent() *process.ProcessEvent }); ok {
		switch output := response.GetEvent().GetData().GetOutput().(type) {
		case *process.ProcessEvent_DataEvent_Stdout:
			return appendOutput(to, "stdout", output.Stdout), nil
		case *process.ProcessEvent_DataEvent_Stderr:
			return appendOutput(to, "stderr", output.Stderr), nil
		case *process.ProcessEvent_DataEvent_Pty:
			return appendOutput(to, "pty", output.Pty), nil
		}
	}
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", value)
	}
	return protojson.MarshalOptions{}.MarshalAppend(to, message)
}

func appendOutput(to []byte, field string, data []byte) []byte {
	to = append(append(append(to, `{"event":{"data":{"`...), field...), `":"`...)
	return append(base64.StdEncoding.AppendEncode(to, data), `"}}}`...)
}

func (jsonCodec) Unmarshal(data []byte, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protobuf message", value)
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, message)
}
