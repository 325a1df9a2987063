//go:build cluster

package cluster

import (
	"testing"
)

func TestCluster(t *testing.T) {
	together := func(phase string, tests map[string]func(*fixture)) {
		t.Run(phase, func(t *testing.T) {
			for name, test := range tests {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					f := newFixture(t)
					test(f)
					f.leavesNothing()
				})
			}
		})
	}
	together("unenforced", map[string]func(*fixture){
		"refusal": aClusterThatEnforcesNothingIsRefused, "pull": aFailedPullIsNamed, "quota": aQuotaIsNamed,
		"unschedulable": aPodWithNoNodeIsNamed, "runtime class": aRuntimeClassIsUsed, "other policy": anotherPolicyIsRefused,
		"kill -9 before the start": aRunThatNeverStartsIsRemoved, "images": onlyVerifiedImagesRun,
	})
	enforce(t)
	together("enforced", map[string]func(*fixture){
		"pushes": onlyALanePushArrives, "egress": theAgentReachesOnlyItsKeeper, "forge": servicesAndPullRequestsWork,
		"streams": streamsAndSignalsPass, "terminal": aTerminalWorks, "limits": limitsHold, "kill -9": killLeavesNothing,
		"eviction": anEvictedKeeperIsNamed, "named": namedRunsWork, "removal": thePolicyOutlastsThePod, "dry run": printedManifestsWork,
		"losses": whatIsLostIsSaid, "Ctrl-C": aSurvivedInterruptHidesNoCause,
	})
	together("crowd", map[string]func(*fixture){"twenty": twentyRunAtOnce})
	together("nodes", map[string]func(*fixture){"prove": eachNodeGivesAReceipt})
}
