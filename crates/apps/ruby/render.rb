# frozen_string_literal: true

# Answers each line of JSON on stdin with one on stdout. Templates get neither stream, since many
# of them print.

# This is outside any module, whose constants would hide an app's own.
EMPTY_SCOPE = proc { binding }

# One file to render.
class OnequeueRendering
  # This is not a StandardError, which an app might rescue.
  class RenderTimeout < SystemStackError; end
  class InvalidOutput < StandardError; end

  MEMORY_BYTES = 2 << 30

  def initialize(request)
    @request = request
    @file = request['file']
  end

  def answer
    JSON.generate(rendered: Timeout.timeout(@request['seconds'], RenderTimeout) { result })
  rescue Exception => e # rubocop:disable Lint/RescueException -- an exit or a syntax error too
    message, hint = explain(e)
    JSON.generate(failed: { message: message.scrub[0, 2000], line: line_of(e), hint: hint })
  end

  private

  def result
    case @request['kind']
    when 'context' then prepare(@request['context'])
    when 'load' then load(@file)
    else @request['yaml'] ? parse(render) : render
    end
  end

  def prepare(context)
    Process.setrlimit(:DATA, [MEMORY_BYTES, Process.getrlimit(:DATA).first].min)
    ENV['USER'] ||= context['user']
    clusters = context['clusters'].map { |cluster| OodAppkit::Cluster.new(cluster) }
    OodAppkit.clusters = OodAppkit::Clusters.new(clusters)
    true
  end

  def scope(names)
    case @request['kind']
    when 'lenient' then Names.new(names.merge(objects_among(names)), lenient: true)
    when 'session' then Session.new(names)
    when 'template'
      Names.new({ context: Names.new(names['context']), session: Session.new(names['session']) })
    else Object.new
    end
  end

  def objects_among(names)
    session = names['session'] if names['session'].is_a?(Hash)
    { 'staged_root' => names['staged_root'] && Pathname.new(names['staged_root']),
      'session' => session && Session.new(session) }.compact
  end

  def render
    template = ERB.new(@request['source'], trim_mode: '-')
    template.filename = @file
    text = template.result(scope(@request['names']).instance_eval(&EMPTY_SCOPE))
    limit = @request['max_bytes']
    if text.bytesize > limit
      raise InvalidOutput, "it renders to more than the limit of #{limit >> 20} MiB"
    end

    text.dup.force_encoding('UTF-8').scrub
  end

  def parse(text)
    YAML.safe_load(text, permitted_classes: [Symbol, Date], aliases: true)
  rescue Psych::SyntaxError => e
    # Only the key is quoted, since a value can be a secret.
    key = text.lines[e.line - 1].to_s[/\A\s*([\w-]+):/, 1]
    raise InvalidOutput, "what it renders to is not YAML: #{e.problem} #{e.context}, " \
                         "at line #{e.line} of that#{" ('#{key}')" if key}"
  end

  def explain(error)
    message = summary(error)
    case error
    when RenderTimeout
      ["it did not finish in #{@request['seconds']} s", 'look for a loop, or a command that waits']
    when LoadError, NameError, SystemCallError
      [message, "the app's admins can install it, or define it in one of 'apps.initializers'"]
    when RuntimeError, ->(raised) { raised.instance_of?(StandardError) }
      [message, "change the form's values, or tell the app's admins"]
    else [message, "the app's admins can fix it; 'onequeue apps check' helps"]
    end
  end

  # Returns the start of an error's message. Ruby 3.1 appends the code that raised a NameError,
  # which may be this program's.
  def summary(error)
    lines = error.message.scrub.sub(/\A#{Regexp.escape(@file)}:\d+: /, '').lines
    lines.first(error.is_a?(NameError) ? 1 : 3).join.strip
  end

  def line_of(error)
    places = [error.message, *error.backtrace]
    places.filter_map { |place| place.scrub[/\A#{Regexp.escape(@file)}:(\d+)/, 1] }.first&.to_i
  end
end

proc do
  requests = $stdin.dup
  answers = $stdout.dup
  $stdin.reopen(File::NULL)
  $stdout.reopen(File::NULL, 'w')
  answers.sync = true
  requests.each_line { |line| answers.puts OnequeueRendering.new(JSON.parse(line)).answer }
end.call
