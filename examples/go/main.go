// Queues a shell command, follows its task to the end, and then searches what it printed.
// Usage: SHIFTBOSS_TOKEN=… [SHIFTBOSS_ADDRESS=127.0.0.1:7420] go run . COMMAND QUERY
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	chatv1 "example/gen/shiftboss/chat/v1"
	schedulerv1 "example/gen/shiftboss/scheduler/v1"
)

func main() {
	log.SetFlags(0)
	token, address := os.Getenv("SHIFTBOSS_TOKEN"), os.Getenv("SHIFTBOSS_ADDRESS")
	if len(os.Args) != 3 || token == "" {
		log.Fatal("Usage: SHIFTBOSS_TOKEN=… go run . COMMAND QUERY")
	}
	if address == "" {
		address = "127.0.0.1:7420"
	}
	// These credentials have no TLS, so they refuse to connect to another machine.
	conn, err := grpc.Dial(address, grpc.WithTransportCredentials(local.NewCredentials()))
	check(err)
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+token)
	chat := chatv1.NewChatServiceClient(conn)

	task := run(ctx, schedulerv1.NewSchedulerServiceClient(conn), os.Args[1])
	fmt.Printf("%s, with exit code %d\n", task.State, task.GetExitCode())
	if task.LastMessage != "" {
		untilStored(ctx, chat, task.ConversationId)
	}

	found, err := chat.SearchItems(ctx, &chatv1.SearchItemsRequest{
		Query: os.Args[2], ConversationId: task.ConversationId,
	})
	check(err)
	fmt.Println("matches:", found.Total)
	for _, hit := range found.Hits {
		fmt.Printf("%q\n", hit.Snippet.Before+"["+hit.Snippet.Match+"]"+hit.Snippet.After)
	}
}

func run(ctx context.Context, scheduler schedulerv1.SchedulerServiceClient, command string) *schedulerv1.Task {
	directory, err := os.Getwd()
	check(err)
	// Watching from a revision before the task was made misses none of its events.
	listed, err := scheduler.ListTasks(ctx, &schedulerv1.ListTasksRequest{PageSize: 1})
	check(err)
	task, err := scheduler.CreateTask(ctx, &schedulerv1.CreateTaskRequest{
		Task: &schedulerv1.Task{Agent: "shell", Prompt: command, Directory: directory},
	})
	check(err)
	watch, err := scheduler.WatchTasks(ctx, &schedulerv1.WatchTasksRequest{
		Ids: []string{task.Id}, AfterRevision: &listed.Revision,
	})
	check(err)
	for {
		batch, err := watch.Recv()
		check(err)
		for _, event := range batch.Events {
			fmt.Printf("task %s: %s\n", task.Id, event.Kind)
			if event.Kind == schedulerv1.TaskEventKind_TASK_EVENT_KIND_ENDED {
				return event.Task
			}
		}
	}
}

// The output reaches the chat service by a way of its own, and may do so after the task's end.
func untilStored(ctx context.Context, chat chatv1.ChatServiceClient, conversation string) {
	watch, err := chat.WatchItems(ctx, &chatv1.WatchItemsRequest{ConversationId: conversation})
	check(err)
	for {
		batch, err := watch.Recv()
		check(err)
		for _, item := range batch.Items {
			if item.GetCommandOutput() != nil && item.Complete {
				return
			}
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(status.Convert(err).Message())
	}
}
