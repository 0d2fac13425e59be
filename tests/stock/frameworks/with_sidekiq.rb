# Sidekiq's job. Run as a program, this is the client.
ENV["REDIS_URL"] = "redis://127.0.0.1:#{ENV.fetch("PORT")}"
require "sidekiq"

$stdout.sync = true

def report(*words) = $stdout.write("#{words.join(" ")}\n")

class Echo
  include Sidekiq::Job

  def perform(number) = report("got", "job", number)
end

Sidekiq.configure_server do |config|
  config.error_handlers << proc { |error| report("error", error.inspect) }
end

if $PROGRAM_NAME == __FILE__
  1.step do |number|
    Echo.perform_async(number)
    report("sent", "job", number)
  rescue StandardError => error
    report("error", error.inspect)
  ensure
    sleep 0.1
  end
end
