// Checks one of Sentinel's inclusion proofs with Go's own note and tlog packages.
// The arguments are the verifier key, the proof and the entry.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	key, proof, entry := os.Args[1], os.Args[2], os.Args[3]
	head, checkpoint, _ := strings.Cut(proof, "\n\n")
	signed := must(note.Open([]byte(checkpoint), note.VerifierList(must(note.NewVerifier(key)))))

	var origin, root string
	var size, index int64
	must(fmt.Sscanf(signed.Text, "%s\n%d\n%s\n", &origin, &size, &root))
	must(fmt.Sscanf(head, "c2sp.org/tlog-proof@v1\nindex %d", &index))
	var path tlog.RecordProof
	for _, line := range strings.Split(head, "\n")[2:] {
		path = append(path, must(tlog.ParseHash(line)))
	}
	err := tlog.CheckRecord(path, size, must(tlog.ParseHash(root)), index, tlog.RecordHash([]byte(entry)))
	if err != nil || origin != signed.Sigs[0].Name {
		log.Fatal("not included: ", err)
	}
	fmt.Println(index, "of", size)
}
