# frozen_string_literal: true

# The objects of Open OnDemand that apps use, under the same names.

# A record whose members are read as methods or with [], ignoring case.
class Names
  def initialize(members, lenient: false)
    @members = members.transform_keys { |name| name.to_s.downcase }
    @lenient = lenient
    # Singleton methods take precedence over Kernel's methods, such as `system` and `format`.
    @members.each { |name, value| define_singleton_method(name) { value } unless name == 'class' }
  end

  def [](name) = @members[name.to_s.downcase]
  def to_h = @members.transform_keys(&:to_sym)
  def to_json(...) = @members.to_json(...)
  def inspect = 'the names that the app was given'
  def respond_to_missing?(name, _private) = @members.key?(name.to_s.downcase)

  def method_missing(name, *arguments)
    is_nil = @lenient && !name.match?(/\Ato_(ary|str|hash)\z/)
    return self[name] if arguments.empty? && (is_nil || respond_to_missing?(name, false))

    raise NameError, "there is no '#{name}' here"
  end
end

module OodSupport
  # A Unix group.
  class Group
    include Comparable

    def initialize(group = ::Process.gid)
      @entry = group.is_a?(Integer) ? Etc.getgrgid(group) : Etc.getgrnam(group.to_s)
    end

    def name = @entry.name
    def id = @entry.gid
    def <=>(other) = name <=> other.to_s
    alias gid id
    alias to_s name
  end

  # A Unix user.
  class User
    include Comparable

    def initialize(user = ::Process.uid)
      @entry = user.is_a?(Integer) ? Etc.getpwuid(user) : Etc.getpwnam(user.to_s)
    end

    %i[name uid gid gecos dir shell].each { |member| define_method(member) { @entry[member] } }
    def group = Group.new(gid)
    def groups = IO.popen(['id', '-G', '--', name], &:read).split.map { |id| Group.new(id.to_i) }
    def in_group?(name) = groups.include?(Group.new(name))
    def member_of_group?(name) = groups.map(&:name).include?(name.to_s)
    def <=>(other) = name <=> other.to_s
    alias id uid
    alias home dir
    alias to_s name
  end

  # The process that renders.
  module Process
    def self.user = User.new
    def self.group = Group.new
    def self.groups = ::Process.groups.map { |id| Group.new(id) }
  end
end

class User < OodSupport::User; end

# The user that the app is rendered for.
module CurrentUser
  %i[name uid gid gecos dir home shell groups].each do |member|
    define_singleton_method(member) { User.new.public_send(member) }
  end
  def self.primary_group = User.new.group.name
  def self.primary_group_name = primary_group
  def self.group_names = groups.map(&:name)
end

module OodAppkit
  # One cluster file.
  class Cluster
    attr_reader :id, :title

    def initialize(cluster)
      @id = cluster['id'].to_sym
      @title = cluster['title']
      @keys = JSON.parse((cluster['keys'] || {}).to_json, symbolize_names: true)
    end

    def metadata_config = { title: title }.merge(@keys[:metadata] || {})
    def login_config = @keys[:login] || {}
    def job_config = @keys[:job] || {}
    def custom_config(name = nil) = section(:custom, name)
    def batch_connect_config(template = nil) = section(:batch_connect, template)
    def metadata = Names.new(metadata_config, lenient: true)
    def login = Names.new(login_config, lenient: true)
    def login_allow? = !login_config.empty?
    def custom_allow?(name) = !custom_config(name).empty?
    # Only the clusters that take the user's jobs are known.
    def allow? = true
    def job_allow? = true
    def to_s = id.to_s

    private

    def section(key, name) = (name ? @keys.dig(key, name.to_sym) : @keys[key]) || {}
  end

  # All the clusters, which can also be looked up by id.
  class Clusters
    include Enumerable

    def initialize(clusters) = @clusters = clusters
    def each(&block) = @clusters.each(&block)
    def [](id) = find { |cluster| cluster.id.to_s == id.to_s }
  end

  class << self
    attr_accessor :clusters
  end
end

module BatchConnect
  # Only the app that is being rendered is known.
  module App
    class << self
      attr_accessor :current

      def from_token(token) = token == current&.token ? current : raise("there is no app #{token}")
    end
  end
end

# A launch, as templates and panels see it.
class Session < Names
  def initialize(members)
    root = Pathname.new(members['staged_root'])
    records = { 'app' => app_of(members['app'] || {}),
                'connect' => Names.new(members['connect'] || {}, lenient: true) }
    super(members.merge(records, 'staged_root' => root, 'output_file' => root.join('output.log'),
                                 'cluster' => OodAppkit.clusters[members['cluster_id']],
                                 'info' => info_of(members['info'] || {})))
  end

  %w[queued held suspended starting running completed].each do |state|
    define_method("#{state}?") { self[:status] == state }
  end

  private

  def app_of(members)
    root = members['root'] && Pathname.new(members['root'])
    BatchConnect::App.current = Names.new(members.merge('root' => root), lenient: true)
  end

  def info_of(members)
    nodes = members.fetch('allocated_nodes', []).map { |name| Names.new({ name: name }) }
    started = members['dispatch_time'] && Time.at(members['dispatch_time'])
    used = started ? (members['ended_at'] || Time.now.to_i) - started.to_i : 0
    Names.new(members.merge('allocated_nodes' => nodes, 'dispatch_time' => started,
                            'wallclock_time' => used))
  end
end
