<?php
// Usage: push-once.php PREFIX WAY. Prints what the push returned or raised.

require __DIR__ . '/app.php';

[, $prefix, $way] = $argv;
$queue = queues($prefix)->connection();
$transaction = fn (string ...$names) => $queue->getConnection()->transaction(function () use ($queue, $names) {
    foreach ($names as $name) {
        $queue->pushOn($name, 'EchoJob');
    }
});

try {
    report('returned', json_encode(match ($way) {
        'push' => $queue->push('EchoJob'),
        'later' => $queue->later(60, 'EchoJob'),
        'bulk' => $queue->bulk(['EchoJob', 'EchoJob']),
        'transaction' => $transaction('default', 'default'),
        'transaction over two queues' => $transaction('mail', 'reports'),
        'pipelined transaction over two queues' => $queue->getConnection()->pipeline(fn () => $transaction('mail', 'reports')),
    }));
} catch (RedisException $error) {
    report('raised', $error->getMessage());
}
