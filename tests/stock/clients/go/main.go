// The workload that clients.test.mjs describes, with go-redis.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

func repeat(step func() error) {
	for {
		if err := step(); err != nil {
			fmt.Println("error", err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func main() {
	ctx, id := context.Background(), os.Args[2]
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Args[1]})
	key := func(name string) string { return "user:" + id + ":" + name }
	script := redis.NewScript("return redis.call('INCR', KEYS[1]) -- go-redis")

	subscription := client.Subscribe(ctx, id)
	if _, err := subscription.Receive(ctx); err != nil {
		panic(err)
	}
	go func() {
		for message := range subscription.Channel() {
			fmt.Println("message", message.Payload)
		}
	}()
	go repeat(func() error {
		for {
			if popped, err := client.BLPop(ctx, 2*time.Second, key("jobs")).Result(); err == nil {
				fmt.Println("pop", popped[1])
			} else if err != redis.Nil {
				return err
			}
		}
	})

	report := func(kind string, replies []redis.Cmder, err error) error {
		if err == nil {
			line := []any{kind}
			for _, reply := range replies {
				line = append(line, reply.(*redis.IntCmd).Val())
			}
			fmt.Println(line...)
		}
		return err
	}
	transaction := func(watching *redis.Tx) error {
		replies, err := watching.TxPipelined(ctx, func(queue redis.Pipeliner) error {
			queue.Incr(ctx, key("left"))
			queue.Incr(ctx, key("right"))
			return nil
		})
		return report("transaction", replies, err)
	}
	repeat(func() error {
		replies, err := client.Pipelined(ctx, func(queue redis.Pipeliner) error {
			for other := range 16 {
				queue.Incr(ctx, fmt.Sprintf("user:%s-%d:count", id, other))
			}
			return nil
		})
		if report("pipeline", replies, err) != nil {
			return err
		}
		if err := client.Watch(ctx, transaction, key("left")); err != nil && err != redis.TxFailedErr {
			return err
		}
		count, err := script.Run(ctx, client, []string{key("script")}).Int()
		if err != nil {
			return err
		}
		fmt.Println("script", count)
		return errors.Join(client.RPush(ctx, key("jobs"), count).Err(), client.Publish(ctx, id, count).Err())
	})
}
