<?php
// Pushes numbered jobs, in turn alone and in bulk, which is a transaction in a pipeline.

require __DIR__ . '/app.php';

for ($number = 1; ; $number++) {
    try {
        $queue = queues('laravel:' . getenv('ID') . ':')->connection();
        $number % 2 ? $queue->push('EchoJob', $number) : $queue->bulk(['EchoJob'], $number);
        report('sent', 'job', $number);
    } catch (RedisException $error) {
        report('error', $error->getMessage());
    }
    // The application has cycles, and its connection closes only with them.
    unset($queue);
    gc_collect_cycles();
    usleep(100_000);
}
