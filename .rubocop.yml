AllCops:
  NewCops: disable
  SuggestExtensions: false
  TargetRubyVersion: 3.0

Layout/LineLength:
  Max: 100

# Most classes here are Ruby's own or Open OnDemand's, and are documented there.
Style/Documentation:
  Enabled: false
