<?php
// Laravel's queue over phpredis, with the settings of a new project.

use Illuminate\Container\Container;
use Illuminate\Contracts\Events\Dispatcher as Events;
use Illuminate\Events\Dispatcher;
use Illuminate\Queue\Capsule\Manager;
use Illuminate\Queue\QueueManager;
use Illuminate\Redis\RedisManager;

if (getenv('LARAVEL_AUTOLOAD')) {
    require_once getenv('LARAVEL_AUTOLOAD');
} else {
    foreach (['Events', 'Queue', 'Redis'] as $part) {
        require_once "Illuminate/$part/autoload.php";
    }
}

function report(...$words): void
{
    echo implode(' ', $words) . "\n";
}

class EchoJob
{
    public function fire($job, $number): void
    {
        report('got', 'job', $number);
        $job->delete();
    }
}

/** A new application, with a connection of its own, as each web request has. */
function queues(string $prefix): QueueManager
{
    $app = new Container();
    $app->instance(Events::class, new Dispatcher($app));
    $app->instance('redis', new RedisManager($app, 'phpredis', [
        'options' => ['prefix' => $prefix],
        'default' => ['host' => '127.0.0.1', 'port' => getenv('PORT'), 'database' => 0],
    ]));
    $capsule = new Manager($app);
    $capsule->addConnection(['driver' => 'redis', 'connection' => 'default', 'queue' => 'default', 'retry_after' => 90]);
    return $capsule->getQueueManager();
}
