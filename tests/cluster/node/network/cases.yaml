# Each case has policies, each a spec with its namespace `in` (x if absent), and what they let through.
#
# All is open at first. Then each line of `expect` closes or opens FROM TO, with a PROTOCOL or PROTOCOL/PORT if given.
# `x` stands for all pods of x, and `*` for all. Pods have the label `pod`, namespaces `ns`, and `tiers` sets `tier`.
# `<y/b>` is that pod's address. The ports `web` (TCP) and `names` (UDP) are 81 in the pods `c`, and else 80.
- name: no policy
- name: deny all ingress
  policies: [{podSelector: {}}]
  expect: [close * x]
- name: deny all egress
  policies: [{podSelector: {}, policyTypes: [Egress]}]
  expect: [close x *]
- name: deny both
  policies: [{podSelector: {}, policyTypes: [Ingress, Egress]}]
  expect: [close * x, close x *]
- name: an empty rule allows all, whatever another policy denies
  policies:
    - {podSelector: {}, policyTypes: [Ingress, Egress]}
    - {podSelector: {}, ingress: [{}], egress: [{}]}
- name: empty lists of peers and ports allow all
  policies: [{podSelector: {}, ingress: [{from: [], ports: []}]}]
- name: a policy that selects no pod
  policies: [{podSelector: {matchLabels: {pod: d}}, policyTypes: [Ingress, Egress]}]
- name: a peer that matches no pod allows none
  policies: [{podSelector: &a {matchLabels: {pod: a}}, ingress: [{from: [{podSelector: {matchLabels: {pod: d}}}]}]}]
  expect: [close * x/a]
- name: a podSelector alone means the policy's namespace
  policies: [{podSelector: *a, ingress: [{from: [{podSelector: &b {matchLabels: {pod: b}}}]}]}]
  expect: [close * x/a, open x/b x/a]
- name: all pods of its own namespace
  policies: [{podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}]
  expect: [close * x, open x x]
- name: a namespace by its label
  policies: [{podSelector: *a, ingress: [{from: [{namespaceSelector: &y {matchLabels: {ns: "y"}}}]}]}]
  expect: [close * x/a, open y x/a]
- name: a namespace by its name
  policies: [{podSelector: *a, egress: [{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: z}}}]}], policyTypes: [Egress]}]
  expect: [close x/a *, open x/a z]
- name: all namespaces
  policies: [{podSelector: *a, ingress: [{from: [{namespaceSelector: {}}]}]}]
- name: two selectors in one peer must both match
  policies: [{podSelector: *a, ingress: [{from: [{namespaceSelector: *y, podSelector: *b}]}]}]
  expect: [close * x/a, open y/b x/a]
- name: two peers are alternatives
  policies: [{podSelector: *a, ingress: [{from: [{namespaceSelector: *y}, {podSelector: *b}]}]}]
  expect: [close * x/a, open y x/a, open x/b x/a]
- name: In and NotIn
  policies:
    - podSelector: *a
      ingress:
        - from:
            - namespaceSelector: {matchExpressions: [{key: ns, operator: NotIn, values: [x]}]}
              podSelector: {matchExpressions: [{key: pod, operator: In, values: [b, c]}]}
  expect: [close * x/a, open y/b x/a, open y/c x/a, open z/b x/a, open z/c x/a]
- name: NotIn matches a pod without the label
  tiers: {x/b: gold}
  policies: [{podSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [gold]}]}}]
  expect: [close * x/a, close * x/c]
- name: Exists and DoesNotExist
  tiers: {x/b: gold, z: gold}
  policies:
    - podSelector: {matchExpressions: [{key: tier, operator: Exists}]}
      ingress: [{from: [{namespaceSelector: {matchExpressions: [{key: tier, operator: DoesNotExist}]}}]}]
  expect: [close z x/b]
- name: before a label is set
  policies: &gold
    - {podSelector: *a, ingress: [{from: [{namespaceSelector: &tier {matchLabels: {tier: gold}}}, {podSelector: *tier}]}]}
    - {in: z, podSelector: *tier}
  expect: [close * x/a]
- name: a namespace gains the label
  tiers: {"y": gold}
  policies: *gold
  expect: [close * x/a, open y x/a]
- name: a peer gains the label, and the namespace loses it
  tiers: {x/c: gold}
  policies: *gold
  expect: [close * x/a, open x/c x/a]
- name: a subject gains the label
  tiers: {z/b: gold}
  policies: *gold
  expect: [close * x/a, close * z/b]
- name: a port is TCP unless it says otherwise
  policies: [{podSelector: *a, ingress: [{ports: [{port: 81}]}]}]
  expect: [close * x/a, open * x/a TCP/81]
- name: a UDP port and a namespace
  policies: [{podSelector: *a, ingress: [{from: [{namespaceSelector: *y}], ports: [{port: 80, protocol: UDP}]}]}]
  expect: [close * x/a, open y x/a UDP/80]
- name: a protocol with no port
  policies: [{podSelector: *a, ingress: [{ports: [{protocol: UDP}]}]}]
  expect: [close * x/a TCP]
- name: SCTP opens neither TCP nor UDP
  policies: [{podSelector: *a, ingress: [{ports: [{port: 80, protocol: SCTP}, {protocol: SCTP}]}]}]
  expect: [close * x/a]
- name: a range holds both of its ends
  policies: [{podSelector: *a, policyTypes: [Egress], egress: [{ports: [{port: 70, endPort: 80}, {port: 81, endPort: 90, protocol: UDP}]}]}]
  expect: [close x/a * TCP/81, close x/a * UDP/80]
- name: a named port is each subject's own
  policies: [{podSelector: {}, ingress: [{ports: [{port: web}]}]}]
  expect: [close * x, open * x/a TCP/80, open * x/b TCP/80, open * x/c TCP/81]
- name: for egress, a named port is the receiver's
  policies: [{podSelector: *a, policyTypes: [Egress], egress: [{to: [{namespaceSelector: *y}], ports: [{port: names, protocol: UDP}]}]}]
  expect: [close x/a *, open x/a y/a UDP/80, open x/a y/b UDP/80, open x/a y/c UDP/81]
- name: a name of another protocol, or of no port, opens nothing
  policies: [{podSelector: *a, ingress: [{ports: [{port: names}, {port: other}]}]}]
  expect: [close * x/a]
- name: rules do not lend each other their ports
  policies:
    - podSelector: *a
      ingress:
        - {from: [{podSelector: *b}], ports: [{port: 80}]}
        - {from: [{namespaceSelector: *y}], ports: [{port: 81}]}
  expect: [close * x/a, open x/b x/a TCP/80, open y x/a TCP/81]
- name: policies add up
  policies:
    - {podSelector: *a, ingress: [{ports: [{port: 80}]}]}
    - {podSelector: {}, ingress: [{ports: [{port: 81}]}]}
  expect: [close * x, open * x TCP/81, open * x/a TCP/80]
- name: rules of a direction that is not listed do nothing
  policies: [{podSelector: *a, policyTypes: [Egress], egress: [{}], ingress: [{ports: [{port: 80}]}]}]
- name: egress rules with no types isolate both directions
  policies: [{podSelector: *a, egress: [{to: [{podSelector: *b}]}]}]
  expect: [close * x/a, close x/a *, open x/a x/b]
- name: a connection needs the sender's egress and the receiver's ingress
  policies:
    - {podSelector: *a, policyTypes: [Egress], egress: [{to: [{namespaceSelector: *y}], ports: [{port: 80}, {port: 81}]}]}
    - {in: "y", podSelector: *b, ingress: [{ports: [{port: 81}, {port: 81, protocol: UDP}]}]}
  expect: [close * y/b TCP/80, close * y/b UDP/80, close x/a *, open x/a y TCP, close x/a y/b TCP/80]
- name: a block of one address
  policies: [{podSelector: *a, policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: <y/b>/32}}]}]}]
  expect: [close x/a *, open x/a y/b]
- name: a block with exceptions
  policies: [{podSelector: *a, ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [<y/b>/32, <z/c>/32]}}]}]}]
  expect: [close y/b x/a, close z/c x/a]
- name: another policy allows what a block excepts
  policies:
    - {podSelector: *a, policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [<y/b>/32, <y/c>/32]}}]}]}
    - {podSelector: *a, policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: <y/b>/32}}]}]}
  expect: [close x/a y/c]
- name: a block of IPv6 allows nothing
  policies: [{podSelector: *a, ingress: [{from: [{ipBlock: {cidr: "::/0"}}]}]}]
  expect: [close * x/a]
- name: all policies are deleted
