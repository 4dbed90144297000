# frozen_string_literal: true

# The libraries that apps take for granted, and the few methods of ActiveSupport that they call.
# A method that could only be approximated is left out, since an error is better than a wrong value.

%w[date erb etc json pathname set shellwords time timeout yaml].each { |name| require name }
{
  Base64: 'base64', CGI: 'cgi', CSV: 'csv', Digest: 'digest', FileUtils: 'fileutils',
  Open3: 'open3', OpenSSL: 'openssl', OpenStruct: 'ostruct', SecureRandom: 'securerandom',
  Singleton: 'singleton', Socket: 'socket', Tempfile: 'tempfile', URI: 'uri'
}.each { |constant, name| autoload constant, name }

class Object
  def blank? = respond_to?(:empty?) ? empty? : !self
  def present? = !blank?
  def presence = present? ? self : nil
  def in?(collection) = collection.include?(self)
  def try(name, ...) = respond_to?(name) ? public_send(name, ...) : nil
end

class NilClass
  def try(*) = nil
end

class String
  alias starts_with? start_with?
  alias ends_with? end_with?
  def blank? = match?(/\A[[:space:]]*\z/)
  def exclude?(part) = !include?(part)
  def html_safe = self
  def squish = gsub(/[[:space:]]+/, ' ').strip
end

module Enumerable
  def exclude?(item) = !include?(item)
  def compact_blank = reject(&:blank?)
end

class Array
  def second = self[1]
end

class Hash
  def compact_blank = reject { |_, value| value.blank? }
  def stringify_keys = transform_keys(&:to_s)
  def symbolize_keys = transform_keys { |key| key.try(:to_sym) || key }
end
