<?php
// The worker of `artisan queue:work`.

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Events\Dispatcher;
use Illuminate\Queue\Worker;
use Illuminate\Queue\WorkerOptions;

require __DIR__ . '/app.php';

$handler = new class implements ExceptionHandler {
    public function report(Throwable $error)
    {
        report('error', $error->getMessage());
    }

    public function shouldReport(Throwable $error)
    {
        return true;
    }

    public function render($request, Throwable $error) {}

    public function renderForConsole($output, Throwable $error) {}
};

$worker = new Worker(queues('laravel:' . getenv('ID') . ':'), new Dispatcher(), $handler, fn () => false);
exit($worker->daemon('default', 'default', new WorkerOptions()));
