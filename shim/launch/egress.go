package launch

// The ways in which egress is closed, as gate.EnvEgress names them. EgressNone is the default.
const (
	EgressNone          = "none"
	EgressNftables      = "nftables"
	EgressNetworkPolicy = "networkpolicy"
	EgressExternal      = "external"
)
