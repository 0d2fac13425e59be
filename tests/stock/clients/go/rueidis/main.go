// rueidis, which caches on the client's side by default. One client counts, and another reads the count through its cache.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/rueidis"
)

func connect() rueidis.Client {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{"127.0.0.1:" + os.Args[1]}})
	if err != nil {
		panic(err)
	}
	return client
}

func main() {
	ctx, key, writer, reader := context.Background(), "user:"+os.Args[2]+":cached", connect(), connect()
	read := func() rueidis.RedisResult { return reader.DoCache(ctx, reader.B().Get().Key(key).Cache(), time.Hour) }
	step := func() error {
		count, err := writer.Do(ctx, writer.B().Incr().Key(key).Build()).AsInt64()
		if err != nil {
			return err
		}
		for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			result := read()
			if cached, _ := result.AsInt64(); cached == count && result.IsCacheHit() {
				fmt.Println("cached", count)
				return nil
			}
		}
		return fmt.Errorf("the cache never had %d", count)
	}
	for ; ; time.Sleep(20 * time.Millisecond) {
		if err := step(); err != nil {
			fmt.Println("error", err)
		}
	}
}
